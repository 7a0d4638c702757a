"""Fits without a finite maximum likelihood estimate are reported, in every row order."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import leanfit as lf
from leanfit.families import get_family
from leanfit.penalties import ElasticNetPenalty
from leanfit.solvers.dispatch import solve_penalized_path
from leanfit.solvers.sample import DataArrays, Sample

FORMULA = "y ~ a * b * x"


def make_sparse_counts(seed):
    """A row order of a table in which the cell a="b", b="s" has only a zero count."""
    x = "12 3 -5 17 -7 25 0 0 8 11 -1 1 -2 2 -12 -10 9 11 18 -1 2 -4 -9 6 -4 -7"
    columns = {
        "a": list("bcbcdfgddddbggdbdbgggfdcgd"),
        "b": list("vvvvvtttvvsvvvsttsvtvstvvv"),
        "x": np.array(x.split(), float) / 10,
        "y": list(map(int, "00100400201320112030122122")),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=seed)


def make_cell_design(seed, family_name):
    """An intercept and a slope for each of a few cells, some of which have few rows."""
    rng = np.random.default_rng(seed)
    row_count, cell_count = rng.integers(15, 60), rng.integers(2, 8)
    cells = rng.integers(cell_count, size=row_count)[:, None] == np.arange(cell_count)
    x = rng.normal(size=(row_count, 1)).round(1)
    y = rng.poisson(0.8, row_count).clip(0, 1 if family_name == "binomial" else None)
    return np.hstack([cells, cells * x, x]), y.astype(float)


def is_separated(X, y, family_name):
    """By linear programming on all the rows."""
    signs = 2 * y - 1 if family_name == "binomial" else np.full(len(y), -1.0)
    upper = (y == 0) | (family_name == "binomial")
    matrix = np.column_stack([np.ones(len(y)), X]) * signs[:, None]
    constraint = optimize.LinearConstraint(matrix, 0, 1.0 * upper)
    return optimize.milp(-matrix.sum(axis=0), constraints=constraint, bounds=(-1e5, 1e5)).fun < -0.5


@pytest.mark.parametrize("family_name", ["poisson", "binomial"])
def test_path_stops_before_zero_lam_exactly_when_separated(family_name):
    outcomes = set()
    for seed in range(40):
        X, y = make_cell_design(seed, family_name)
        sample = Sample.from_data(
            DataArrays(sparse.csc_array(X) if seed % 4 == 0 else X, y, 0 * y + 1)
        )
        bound, scales = np.full(sample.p, np.inf), sample.sd[:-1]
        penalty = ElasticNetPenalty(scales, scales**2, -bound, bound)
        lams = np.array([0.1, 0] if seed % 2 else [0])
        solution = solve_penalized_path(sample, get_family(family_name), penalty, lams)
        assert bool(solution.stopped) == is_separated(X, y, family_name), seed
        outcomes.add(bool(solution.stopped))
    assert outcomes == {False, True}


def test_bound_that_blocks_the_separating_direction_gives_finite_fit():
    X = np.repeat([0.0, 1.0], 5)[:, None]
    y = np.array([1, 2, 0, 3, 1, 0, 0, 0, 0, 0])
    for lower in (-5, -18):
        path = lf.lasso(X, y, family="poisson", lam=[0.1, 0], lower=lower)
        assert len(path) == 2 and path.coefs.iloc[-1, 1] == lower
    assert len(lf.lasso(X, y, family="poisson", lam=[0.1, 0], upper=5)) == 1


@pytest.mark.parametrize("seed", range(12))
def test_empty_cell_is_reported_in_any_row_order(seed):
    frame = make_sparse_counts(seed)
    with pytest.raises(lf.InputError, match="separated"):
        lf.lasso(FORMULA, frame, family="poisson", lam=0)
    path = lf.ridge(FORMULA, frame, family="poisson", lam=1, relax=[0, 1])
    np.testing.assert_allclose(*path.coefs.to_numpy())
    assert any("not relaxed" in note for note in path.notes)


@pytest.mark.parametrize("family_name", ["poisson", "binomial"])
@pytest.mark.parametrize("seed", range(4))
def test_separated_unpenalized_column_adds_note(family_name, seed):
    frame = make_sparse_counts(seed)
    frame["y"] = frame["y"].clip(0, 1) * (frame["a"] != "c")
    path = lf.lasso("y ~ a + b + x", frame, family=family_name, penalty_factor={"a": 0}, n_lam=5)
    assert any("no finite estimate" in note for note in path.notes)
