import numpy as np
import pytest
from scipy import sparse

from leanfit.families import get_family
from leanfit.solvers.newton import maximize_likelihood


def make_problem(family, row_count, column_count):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(row_count), rng.normal(size=(row_count, column_count))])
    offset, weights = rng.normal(size=row_count) / 2, rng.uniform(0.5, 2, row_count)
    mean = get_family(family).apply_inverse_link(X[:, :3].sum(axis=1) / 2 + offset)
    y = rng.binomial(1, mean) if family == "binomial" else rng.poisson(np.abs(mean))
    return get_family(family).make_likelihood(y.astype(float), weights), X, offset


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("shape", [(80, 3), (10_000, 30)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_array])
def test_solution_has_zero_score_and_exact_information(family, shape, convert):
    likelihood, X, offset = make_problem(family, *shape)
    solution = maximize_likelihood(likelihood, convert(X), offset)
    mean = likelihood.family.apply_inverse_link(X @ solution.coefs + offset)
    assert solution.is_finite
    assert solution.has_converged
    assert np.abs(X.T @ (likelihood.weights * (likelihood.y - mean))).max() < 1e-10 * len(X)
    expected = X.T * (likelihood.weights * likelihood.family.compute_variance(mean)) @ X
    np.testing.assert_allclose(solution.information, expected, atol=1e-7 * len(X))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_separated_rows_give_the_deviance_of_the_other_rows(family):
    likelihood, X, offset = make_problem(family, 200, 3)
    is_kept = ~np.isin(np.arange(200), np.flatnonzero(likelihood.y == 0)[:5])
    solution = maximize_likelihood(likelihood, np.column_stack([X, ~is_kept]), offset)
    rest = likelihood.family.make_likelihood(likelihood.y[is_kept], likelihood.weights[is_kept])
    expected = maximize_likelihood(rest, X[is_kept], offset[is_kept])
    assert solution.has_converged
    assert not solution.is_finite
    assert solution.deviance == pytest.approx(expected.deviance, rel=1e-10)
    np.testing.assert_allclose(solution.coefs[:-1], expected.coefs, atol=1e-8)


def test_duplicate_column_leaves_the_deviance_unchanged():
    likelihood, X, offset = make_problem("poisson", 100, 3)
    solution = maximize_likelihood(likelihood, np.column_stack([X, X[:, 1]]), offset)
    assert solution.is_finite
    assert solution.deviance == pytest.approx(maximize_likelihood(likelihood, X, offset).deviance)
