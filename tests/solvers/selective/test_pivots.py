"""The pivots and the PoSI constant, against direct integration and enumeration."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, stats

from leanfit.solvers.selective import posi
from leanfit.solvers.selective.pivots import (
    RandomizationNoise,
    SelectionEvent,
    SelectionNotReproducedError,
    run_selective_test,
)

TRUNCATION_SETS = [
    [[-0.3, math.inf]],
    [[-math.inf, -4.2], [-0.6, math.inf]],
    [[-9, -7], [-0.2, 0.1], [1.5, 2]],
]


class FixedEvent(SelectionEvent):
    """Like a homotopy, it returns only the positions from `low` to `high`."""

    def __init__(self, intervals):
        self.intervals = np.array(intervals, float)

    def compute_truncation_set(self, line, low, high):
        intervals = self.intervals[
            (self.intervals[:, 1] > low) & (self.intervals[:, 0] < high)
        ].clip(low, high)
        return lambda _: intervals


def check_result_against_pivot(compute_pivot, result, t, tolerance):
    """`compute_pivot` is the CDF at the data, given their distance from the null value."""
    p_value, lower, upper = result
    assert p_value == pytest.approx(2 * min(compute_pivot(t), 1 - compute_pivot(t)), abs=tolerance)
    assert [compute_pivot(-lower), compute_pivot(-upper)] == pytest.approx(
        [0.95, 0.05], abs=tolerance
    )


@pytest.mark.parametrize("intervals", TRUNCATION_SETS)
@pytest.mark.parametrize("df", [2.0, 3.0, 40.0, 1e9, math.inf])
def test_truncated_pivot_matches_its_integrated_density(intervals, df):
    def compute_pivot(distance):
        radius = math.sqrt(distance**2 + min(df, 200))

        def density(u):
            change = -u * (2 * distance + u)
            return math.exp(
                change / 2 if df == math.inf else (df / 2 - 1) * math.log1p(change / df)
            )

        def integrate_density(low, high):
            pieces = np.clip(intervals, max(low, -distance - radius), min(high, radius - distance))
            return sum(integrate.quad(density, *piece)[0] for piece in pieces if np.ptp(piece))

        return integrate_density(-math.inf, 0) / (
            integrate_density(-math.inf, 0) + integrate_density(0, math.inf)
        )

    check_result_against_pivot(
        compute_pivot, run_selective_test(FixedEvent(intervals), 0, 2.1, df, 0.9), 2.1, 1e-7
    )


@pytest.mark.parametrize("gap", [1e-3, 1e-6])
def test_limits_near_a_boundary_are_finite_and_exponential(gap):
    _, lower, upper = run_selective_test(FixedEvent([[-gap, math.inf]]), 0, 2.0, math.inf, 0.95)
    assert lower == pytest.approx(math.log(0.025) / gap, rel=1e-5)
    assert upper == pytest.approx(math.log(0.975) / gap, rel=1e-2)


def test_p_values_far_in_the_tail_keep_relative_accuracy():
    p_value = run_selective_test(FixedEvent([[-0.5, math.inf]]), 0, 60.0, math.inf, 0.95)[0]
    expected = 2 * math.exp(stats.norm.logsf(60) - stats.norm.logsf(59.5))
    assert p_value == pytest.approx(expected, rel=1e-9, abs=0)


def test_selective_test_is_uninformative_on_boundary_and_raises_outside():
    assert run_selective_test(FixedEvent([[0, 3]]), 0, 2.0, math.inf, 0.9) == (
        1,
        -math.inf,
        math.inf,
    )
    with pytest.raises(SelectionNotReproducedError):
        run_selective_test(FixedEvent([[1, 3]]), 0, 2.0, math.inf, 0.9)


@pytest.mark.parametrize("intervals", TRUNCATION_SETS)
@pytest.mark.parametrize(
    "noise",
    [RandomizationNoise(0.5, 0.4), RandomizationNoise(0.1, -0.15), RandomizationNoise(3.0, 2.0)],
)
def test_carving_pivot_matches_the_integral_over_the_estimate(intervals, noise):
    def compute_pivot(distance):
        u = np.linspace(-40, 40, 80_001)
        edges = (np.array(intervals)[:, :, None] + noise.observed - u) / noise.sd
        reflected = np.where(edges[:, :1] > 0, -edges[:, ::-1], edges)
        probability = np.diff(stats.norm.cdf(reflected), axis=1).sum(axis=(0, 1))
        density = probability * np.exp(-u * (2 * distance + u) / 2)
        return integrate.simpson(density[:40_001]) / integrate.simpson(density)

    check_result_against_pivot(
        compute_pivot,
        run_selective_test(FixedEvent(intervals), 0, 2.1, math.inf, 0.9, noise),
        2.1,
        1e-6,
    )


@pytest.mark.parametrize("max_size", [1, 2, 5])
def test_posi_visits_every_coefficient_of_every_submodel(max_size):
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((5, 5)) + 1
    columns = np.column_stack([columns, columns[:, 0] - columns[:, 3]])
    contrasts = [
        row / np.linalg.norm(row)
        for size in range(1, max_size + 1)
        for model in itertools.combinations(range(6), size)
        if np.linalg.matrix_rank(columns[:, model]) == size
        for row in np.linalg.pinv(columns[:, model])
    ]
    directions = np.random.default_rng(7).standard_normal((300, 5))
    cosines = np.abs(directions @ np.transpose(contrasts)).max(axis=1)
    distribution = posi.simulate_distribution(columns, np.full(6, 1e-9), max_size, math.inf, 300, 7)
    assert distribution.cosines == pytest.approx(cosines / np.linalg.norm(directions, axis=1))


def test_posi_constant_of_orthogonal_columns_is_sidaks():
    distribution = posi.simulate_distribution(np.eye(6), np.full(6, 1e-9), 6, math.inf, None, 0)
    constant = distribution.compute_constant(0.95)
    assert abs(
        constant - stats.norm.ppf((1 + 0.95 ** (1 / 6)) / 2)
    ) < 3 * distribution.compute_constant_error(constant)
    assert distribution.compute_constant_error(constant) < 0.005


def test_posi_error_matches_sd_over_seeds_and_bound_is_conservative():
    columns = np.random.default_rng(1).standard_normal((7, 7))
    runs = [
        posi.simulate_distribution(columns, np.full(7, 1e-9), 7, 30.0, 300, seed)
        for seed in range(60)
    ]
    constants = [run.compute_constant(0.9) for run in runs]
    assert np.std(constants) == pytest.approx(runs[0].compute_constant_error(constants[0]), rel=0.3)
    bound = posi.bound_distribution(7, 7, 7, 30.0)
    assert (
        max(constants)
        < bound.compute_constant(0.9)
        < min(bound.compute_scheffe_constant(0.9), bound.compute_bonferroni_constant(0.9))
    )
