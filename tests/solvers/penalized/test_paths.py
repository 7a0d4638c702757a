"""Penalised paths meet the optimality conditions, checked here from the raw rows."""

import _thread
import threading
import time
import weakref
from contextvars import Context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import leanfit as lf
from leanfit.errors import ConvergenceError
from leanfit.families import get_family
from leanfit.penalties import ElasticNetPenalty
from leanfit.runtime.interrupts import run_interruptibly
from leanfit.runtime.threads import execution_context
from leanfit.solvers.dispatch import choose_solver, solve_penalized_path
from leanfit.solvers.moments import compute_moments
from leanfit.solvers.penalized import (
    active_set,
    dense,
    increments,
    krylov,
    newton,
    proximal,
    shared_columns,
)
from leanfit.solvers.penalized.coordinate_descent import CoordinateDescent
from leanfit.solvers.penalized.proximal import ProximalSolver
from leanfit.solvers.penalized.relaxation import refit_unpenalized
from leanfit.solvers.sample import DataArrays, Partition, Sample

FAMILIES = {name: get_family(name) for name in ("gaussian", "binomial", "poisson")}
GAUSSIAN, BINOMIAL, POISSON = FAMILIES.values()
parametrize_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
SHAPES = {"small": (60, 8), "tall": (400, 70), "square": (80, 78), "wide": (40, 400)}
parametrize_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture(autouse=True)
def force_large_data_solvers(monkeypatch):
    """Force the large-data code paths; tests of the public calls cover the small-data ones."""
    monkeypatch.setattr("leanfit.solvers.penalized.screening.MIN_SCREENED_ENTRIES", 0)
    monkeypatch.setattr("leanfit.solvers.penalized.quadratic.WOODBURY_MIN_NONZEROS", 0)


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with execution_context():
        yield


def make_columns(n, p, rho=0.5, seed=0):
    rng = np.random.default_rng(seed)
    return np.sqrt(1 - rho) * rng.standard_normal((n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1))


def make_response(X, family, seed=1):
    rng = np.random.default_rng(seed)
    signal = X[:, :5] @ np.array([1, -1, 0.7, 0.5, -0.3])[: X.shape[1]]
    signal = (signal - signal.mean()) / (signal.std() or 1)
    if family is GAUSSIAN:
        return 3 + signal + 0.5 * rng.standard_normal(len(signal))
    mean = family.apply_inverse_link(signal.clip(-4, 4))
    return (rng.binomial(1, mean) if family is BINOMIAL else rng.poisson(mean)).astype(float)


def make_sample(X, y, weights=None, offset=None, rows=None, intercept=True):
    weights = np.ones(len(y)) if weights is None else weights
    return Sample.from_data(DataArrays(X, y, weights, offset), rows, intercept)


def make_penalty(sample, alpha=1.0, factors=1.0, lower=-np.inf, upper=np.inf, standardize=True):
    ones = np.ones(sample.p)
    scale = sample.sd[:-1] if standardize else ones
    return ElasticNetPenalty(
        factors * alpha * scale, factors * (1 - alpha) * scale**2, lower * ones, upper * ones
    )


def compute_violation(sample, family, penalty, lams, coefs):
    """The worst violation on standardised columns, in units of sd(y)."""
    data, rows = sample.data, sample.rows
    X = (data.X.toarray() if sparse.issparse(data.X) else data.X)[rows].astype(np.longdouble)
    y, w = data.y[rows], (data.weights[rows] / data.weights[rows].sum()).astype(np.longdouble)
    models = coefs.to_dense(sample.p)
    beta, lams = models[:, 1:], np.asarray(lams)[: len(models), None]
    center = w @ X * sample.intercept
    X = (X - center).astype(float)
    intercepts = (models[:, 0] + beta @ center).astype(float)
    eta = intercepts[:, None] + beta @ X.T + (0 if data.offset is None else data.offset[rows])
    residuals = w.astype(float) * (y - family.apply_inverse_link(eta))
    neg_gradient = residuals @ X - lams * penalty.l2 * beta
    up = np.where(
        beta < penalty.upper, neg_gradient - lams * penalty.l1 * np.where(beta < 0, -1, 1), 0
    )
    down = np.where(
        beta > penalty.lower, -neg_gradient - lams * penalty.l1 * np.where(beta > 0, -1, 1), 0
    )
    scales = np.where(sample.rms[:-1] > 0, sample.rms[:-1], np.inf)
    assert ((penalty.lower <= beta) & (beta <= penalty.upper)).all()
    assert not beta[:, scales == np.inf].any()
    # The intercept in original units cannot be written more exactly than its own rounding.
    rounding = 1e-15 * (np.abs(beta) @ np.abs(center).astype(float) + np.abs(models[:, 0]))
    rounding *= 1 if family is GAUSSIAN else y.max()
    max_violation = (np.maximum(up, down) / scales).max(axis=1, initial=0)
    max_violation = np.maximum(max_violation, np.abs(residuals.sum(axis=1)) * sample.intercept)
    return (max_violation - rounding).max() / (sample.rms[-1] or 1)


def compute_lam_max(sample, family, penalty):
    return choose_solver(sample, family, penalty).compute_lam_max()


def check_path(sample, family, penalty, ratio=1e-4, count=30):
    lams = (compute_lam_max(sample, family, penalty) or 100.0) * np.geomspace(1, ratio, count)
    solution = solve_penalized_path(sample, family, penalty, lams)
    assert len(solution.coefs) == count and solution.stopped is None
    assert compute_violation(sample, family, penalty, lams, solution.coefs) < 1e-8
    return lams, solution.coefs


@parametrize_family
@parametrize_shape
@pytest.mark.parametrize("alpha", [1, 0.5, 0.02, 0])
def test_path_satisfies_kkt(family, shape, alpha):
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, family))
    check_path(sample, family, make_penalty(sample, alpha))


@parametrize_family
@parametrize_shape
@pytest.mark.parametrize("alpha", [1, 0.1, 0])
@pytest.mark.parametrize("intercept", [True, False])
def test_fold_path_with_weights_offset_factors_and_bounds_satisfies_kkt(
    family, shape, alpha, intercept
):
    rng, (n, p) = np.random.default_rng(2), shape
    X = np.asfortranarray(make_columns(n, p) + 1)
    X[:, 6] = 2.0 * intercept
    offset = None if family is GAUSSIAN else rng.normal(size=n) / 2
    rows = np.flatnonzero(np.arange(n) % 5)
    sample = make_sample(
        X, make_response(X, family), rng.uniform(0.1, 3, n), offset, rows, intercept
    )
    factors = np.append([0, 0], rng.uniform(0.2, 3, p - 2))
    lower, upper = rng.choice([-np.inf, -0.1, 0], p), rng.choice([np.inf, 0.2, 0], p)
    check_path(sample, family, make_penalty(sample, alpha, factors, lower, upper))


def add_dependent_columns(X):
    return np.column_stack([X, X[:, :3], -2 * X[:, 1], X[:, 0] + X[:, 2], X[:, :4].sum(axis=1)])


def add_outlier(X, row):
    X = X.copy()
    X[row, :2] = 1e6
    return X


ILL_CONDITIONED = {
    "dependent": add_dependent_columns,
    "correlated": lambda X: X[:, :1] + 0.02 * X,
    "polynomial": lambda X: np.column_stack([(5 + X[:, :1]) ** np.arange(1, 11), X[:, 1:]]),
    "offset": lambda X: X + 1e9 * (np.arange(X.shape[1]) % 2),
    "outlier in": lambda X: add_outlier(X, 1),
    "outlier out": lambda X: add_outlier(X, 0),
    "binary": lambda X: (X > 1.2).astype(float),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
}


@parametrize_family
@parametrize_shape
@pytest.mark.parametrize("change", ILL_CONDITIONED.values(), ids=ILL_CONDITIONED)
def test_path_on_ill_conditioned_columns_satisfies_kkt(family, shape, change):
    X = make_columns(*shape)
    sample = make_sample(change(X), make_response(X, family), rows=np.arange(1, len(X)))
    check_path(sample, family, make_penalty(sample), ratio=1e-7)
    check_path(sample, family, make_penalty(sample, 0.3), count=10)


@pytest.fixture
def force_tall_solver(monkeypatch):
    """Use columns that the folds share, float32 increments and several tasks on small data."""
    monkeypatch.setattr(newton, "MAX_CACHED_ENTRIES", 0)
    monkeypatch.setattr(newton, "MIN_SCREENED_SHARED_COLUMNS", 0)
    monkeypatch.setattr(shared_columns, "MIN_SHARED_ENTRIES", 0)
    monkeypatch.setattr(increments, "MIN_THREADED_ENTRIES", 2**15)


@pytest.mark.parametrize("family", [BINOMIAL, POISSON], ids=["binomial", "poisson"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("change", [np.asarray, *ILL_CONDITIONED.values()])
def test_tall_fold_path_satisfies_kkt(family, intercept, change, force_tall_solver, rng):
    X, n = make_columns(2200, 52), 2200
    weights, offset, rows = rng.uniform(0.1, 3, n), rng.normal(size=n) / 2, np.arange(300, n)
    changed = change(X) if intercept or change is not ILL_CONDITIONED["offset"] else X + 5
    sample = make_sample(changed, make_response(X, family), weights, offset, rows, intercept)
    check_path(sample, family, make_penalty(sample, 0.9, upper=0.3))


@pytest.mark.parametrize(
    "arrange",
    [np.asarray, np.asfortranarray, lambda X: X.repeat(2, axis=1)[:, ::2], lambda X: X + 1e6],
    ids=["C", "F", "strided", "shifted"],
)
@pytest.mark.parametrize("columns", [[], [23], [0, 7, 23], [2, 3], range(24)], ids=str)
def test_shared_block_products_equal_those_of_standardized_columns(
    arrange, columns, force_tall_solver, rng
):
    X, columns = arrange(make_columns(500, 23) + 2), np.array(columns, int)
    weights, rows = rng.uniform(0.1, 3, 500), rng.choice(500, 331)
    sample = make_sample(X, make_response(X - X.mean(), BINOMIAL), weights, rows=rows)
    block = choose_solver(sample, BINOMIAL, make_penalty(sample)).columns.load_block(columns)
    shares = weights[rows] / weights[rows].sum()
    centered = X[rows] - X[0] - shares @ (X[rows] - X[0])
    standardized = np.column_stack([centered / np.sqrt(shares @ centered**2), np.ones(331)])
    expected = (standardized.T * np.sqrt(shares))[columns]
    coefs, residuals = rng.normal(size=(11, len(columns))), rng.normal(size=(11, 331))
    assert isinstance(block, shared_columns.SharedBlock)
    assert np.allclose(block.matvec(coefs), coefs @ expected, rtol=0, atol=1e-9)
    assert np.allclose(block.rmatvec(residuals), residuals @ expected.T, rtol=0, atol=1e-9)
    scaled = expected * residuals[0]
    assert np.allclose(block.compute_gram(residuals[0]), scaled @ scaled.T, rtol=0, atol=1e-9)


@parametrize_family
def test_tall_sparse_path_from_gram_matrix_satisfies_kkt(family, monkeypatch, rng):
    monkeypatch.setattr(CoordinateDescent, "__init__", None)
    X = make_columns(1500, 270) * (rng.random((1500, 270)) < 0.1)
    sample = make_sample(sparse.csc_array(X), make_response(X, family))
    check_path(sample, family, make_penalty(sample), count=100)


def test_tall_path_is_corrected_when_float32_gradients_are_wrong(force_tall_solver, monkeypatch):
    compute_gradients = increments.GradientIncrements.compute_gradients

    def add_error(self, coefs):
        return compute_gradients(self, coefs) + 1e-7

    monkeypatch.setattr(increments.GradientIncrements, "compute_gradients", add_error)
    X = make_columns(1500, 10)
    sample = make_sample(X, make_response(X, BINOMIAL))
    check_path(sample, BINOMIAL, make_penalty(sample))


def test_shared_copy_is_made_once_for_all_folds_and_freed_on_return(force_tall_solver, monkeypatch):
    references, make_copy = [], shared_columns.Float32Copy

    class RecordedCopy(make_copy):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            references.append(weakref.ref(self))

    monkeypatch.setattr(shared_columns, "Float32Copy", RecordedCopy)
    X = make_columns(600, 10)
    # An empty context is outside the `execution_context` of this module's fixture.
    path = Context().run(lf.lasso, X, make_response(X, BINOMIAL), family="binomial", cv=5)
    assert len(path) > 1 and [reference() for reference in references] == [None]


@pytest.mark.parametrize("shape", [(600, 10), (40, 400)], ids=["tall", "wide"])
def test_concurrent_alphas_make_one_float32_copy(shape, force_tall_solver, monkeypatch):
    calls, initialize = [], dense.Float32Copy.__init__

    def initialize_slowly(self, *arguments):
        calls.append(arguments)
        time.sleep(0.05)
        initialize(self, *arguments)

    monkeypatch.setattr(dense.Float32Copy, "__init__", initialize_slowly)
    X = make_columns(*shape)
    options = {"family": "binomial", "alpha": [1, 0.9, 0.8], "lam": [0.1, 0.05], "n_jobs": 3}
    Context().run(lf.elastic_net, X, make_response(X, BINOMIAL), **options)
    assert len(calls) == 1


def test_tall_poisson_path_with_response_outlier_satisfies_kkt(force_tall_solver):
    X = make_columns(600, 70)
    y = make_response(X, POISSON)
    y[3] = 1e6
    sample = make_sample(X, y)
    check_path(sample, POISSON, make_penalty(sample))


@pytest.mark.parametrize("family", [BINOMIAL, POISSON], ids=["binomial", "poisson"])
@parametrize_shape
@pytest.mark.parametrize("alpha", [1, 0.5, 0])
def test_compiled_path_equals_path_of_python_subclass(family, shape, alpha):
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, family))
    penalty, subclass = make_penalty(sample, alpha), type("Subclass", (type(family),), {})
    lams, coefs = check_path(sample, family, penalty, ratio=1e-2)
    expected = solve_penalized_path(sample, subclass(), penalty, lams).coefs
    assert subclass.rational_gradient is None
    assert np.allclose(coefs.predict(X), expected.predict(X), rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(400, 20), (60, 400)])
def test_regular_logistic_path_needs_no_damped_newton_step(shape, monkeypatch):
    monkeypatch.delattr(newton.NewtonLoss, "_solve_damped_newton")
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, BINOMIAL))
    check_path(sample, BINOMIAL, make_penalty(sample), ratio=1e-2, count=100)


@parametrize_family
@parametrize_shape
@pytest.mark.parametrize("alpha", [1, 0.5, 0])
def test_unstandardized_path_with_extreme_scales_satisfies_kkt(family, shape, alpha):
    X = make_columns(*shape)
    sample = make_sample(X * np.geomspace(1e-8, 1e8, shape[1]), make_response(X, family))
    check_path(sample, family, make_penalty(sample, alpha, standardize=False), ratio=1e-12)


@parametrize_family
@parametrize_shape
def test_path_with_response_outlier_satisfies_kkt(family, shape):
    X = make_columns(*shape)
    y = make_response(X, family)
    y[3] = 1 if family is BINOMIAL else 1e6
    sample = make_sample(X, y)
    check_path(sample, family, make_penalty(sample))


@pytest.mark.parametrize("alpha", [1, 0.5, 0.01])
def test_path_on_gasoline_spectra_satisfies_kkt(alpha):
    frame = pd.read_csv(Path(__file__).parents[2] / "fixtures" / "gasoline.csv")
    sample = make_sample(frame.drop(columns="octane").to_numpy(), frame["octane"].to_numpy())
    check_path(sample, GAUSSIAN, make_penalty(sample, alpha), ratio=1e-8, count=100)


@parametrize_family
@pytest.mark.parametrize("shape", [(300, 20), (2000, 400), (150, 1500)])
@pytest.mark.parametrize("alpha", [1, 0.2, 0])
def test_sparse_path_equals_dense_path(family, shape, alpha):
    rng = np.random.default_rng(3)
    X = rng.exponential(size=shape) * (rng.random(shape) < 0.04)
    X[:, 7], X[:, 8] = rng.normal(1e6, 1, len(X)), 0
    y, weights = make_response(X, family), rng.uniform(0.5, 2, len(X))
    dense, sparse_sample = (
        make_sample(matrix, y, weights, rows=np.arange(9, len(X)))
        for matrix in (X, sparse.csc_array(X))
    )
    penalty = make_penalty(dense, alpha, upper=np.where(np.arange(shape[1]) % 9, np.inf, 0.1))
    lams, coefs = check_path(sparse_sample, family, penalty, ratio=1e-3, count=15)
    expected = solve_penalized_path(dense, family, penalty, lams).coefs
    means = [
        family.apply_inverse_link(dense.compute_linear_predictor(fit)) for fit in (coefs, expected)
    ]
    np.testing.assert_allclose(*means, atol=1e-5)


@pytest.mark.parametrize("max_iterations", [3, 1000], ids=["overflows", "fits"])
def test_sparse_ridge_with_unequal_factors_satisfies_kkt(max_iterations, monkeypatch, rng):
    monkeypatch.setattr(krylov, "MAX_ITERATIONS", max_iterations)
    X = sparse.random_array((200, 600), density=0.03, rng=rng, format="csc")
    sample = make_sample(X, make_response(X.toarray(), GAUSSIAN), rng.uniform(0.5, 2, 200))
    check_path(sample, GAUSSIAN, make_penalty(sample, 0, rng.uniform(0.1, 5, 600)), count=8)


@pytest.mark.parametrize("form", ["diagonal", "gram", "root"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_moments_over_many_blocks_equal_numpy_covariance(form, order, rng):
    X = np.asarray(make_columns(9000, 37) + 1e3, order=order)
    X[:, 4] = 0.1
    y, weights, labels = rng.normal(size=9000), rng.uniform(0.1, 3, 9000), np.arange(9000) % 7
    groups = [np.flatnonzero(labels > 0), np.flatnonzero(labels == 0)]
    for rows, moments in zip(groups, compute_moments(X, y, weights, groups, form), strict=True):
        both, w = np.c_[X, y][rows], weights[rows]
        expected = np.cov(both.T, aweights=w, ddof=0) * w.sum()
        square = moments.square.T @ moments.square if form == "root" else moments.square
        np.testing.assert_allclose(moments.mean, np.average(both, 0, w), atol=1e-10)
        np.testing.assert_allclose(
            square, expected.diagonal() if form == "diagonal" else expected, atol=1e-7
        )
        assert moments.mean[4] == 0.1 and not square[4].any()


def test_keyboard_interrupt_is_raised_before_factorization_finishes():
    released, finished = threading.Event(), threading.Event()

    def block_until_released(_):
        _thread.interrupt_main()
        released.wait(30)
        finished.set()

    large = np.broadcast_to(0.0, (2000, 2000))
    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(block_until_released, large)
    assert not finished.is_set()
    released.set()
    assert run_interruptibly(len, large) == 2000
    with pytest.raises(ValueError, match="ambiguous"):
        run_interruptibly(bool, large)


@parametrize_family
@parametrize_shape
def test_first_column_enters_at_lam_max(family, shape):
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, family))
    penalty = make_penalty(sample, 0.7, factors=np.arange(shape[1]) % shape[1] > 0, lower=0)
    lams = compute_lam_max(sample, family, penalty) * np.array([5, 1, 1 - 1e-6])
    slopes = solve_penalized_path(sample, family, penalty, lams).coefs.to_dense(sample.p)[:, 2:]
    assert np.count_nonzero(slopes, axis=1).tolist() == [0, 0, 1]


@parametrize_family
@parametrize_shape
def test_single_lam_solution_equals_last_path_solution(family, shape):
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, family))
    lams, coefs = check_path(sample, family, penalty := make_penalty(sample), ratio=1e-3)
    single = solve_penalized_path(sample, family, penalty, lams[-1:]).coefs
    np.testing.assert_allclose(
        single.to_dense(sample.p)[0], coefs.to_dense(sample.p)[-1], atol=1e-4
    )


@parametrize_family
@pytest.mark.parametrize("p", [0, 1, 100])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_constant_response_gives_zero_slopes_for_any_column_count(family, p, form):
    X = make_columns(30, p)
    sample = make_sample(form(X), make_response(X, family))
    check_path(sample, family, make_penalty(sample))
    constant = make_sample(form(X), np.full(30, 1.0))
    assert compute_lam_max(constant, family, make_penalty(constant)) == 0
    coefs = solve_penalized_path(
        constant, family, make_penalty(constant), np.array([1, 1e-3])
    ).coefs
    assert not coefs.slopes.any()
    np.testing.assert_allclose(family.apply_inverse_link(coefs.intercepts), 1)


def test_path_from_moments_equals_path_from_rows():
    X = make_columns(100, 12)
    sample = make_sample(X, make_response(X, GAUSSIAN))
    summary = Sample([(Partition(None, known={"gram": [sample.moments]}), 0)])
    lams, coefs = check_path(sample, GAUSSIAN, penalty := make_penalty(sample, 0.5))
    solution = solve_penalized_path(summary, GAUSSIAN, penalty, lams)
    np.testing.assert_allclose(solution.coefs.to_dense(12), coefs.to_dense(12), atol=1e-12)


@parametrize_family
@pytest.mark.parametrize("lower", [-np.inf, 0])
def test_zero_lam_gives_unpenalized_fit(family, lower):
    X = add_dependent_columns(make_columns(300, 8))
    sample = make_sample(X, make_response(X, family))
    penalty, lams = make_penalty(sample, 0.5, lower=lower), np.array([0.1, 0, 0])
    solution = solve_penalized_path(sample, family, penalty, lams)
    assert len(solution.coefs) == 3
    assert compute_violation(sample, family, penalty, lams[1:], solution.coefs.take([1, 2])) < 1e-10


def test_zero_lam_with_lower_bound_equals_nnls():
    X = make_columns(50, 20)
    sample = make_sample(X, y := make_response(X, GAUSSIAN), intercept=False)
    coefs = solve_penalized_path(sample, GAUSSIAN, make_penalty(sample, lower=0), np.zeros(1)).coefs
    np.testing.assert_allclose(coefs.to_dense(20)[0, 1:], optimize.nnls(X, y)[0], atol=1e-10)


@pytest.mark.parametrize("kind", ["complete", "partial", "counts"])
def test_separation_stops_path_before_zero_lam(kind):
    X, family = make_columns(200, 4), POISSON if kind == "counts" else BINOMIAL
    X[:, 3] = np.arange(200) < 10
    y = (X[:, 0] > 0) * 1.0 if kind == "complete" else make_response(X, family) * (1 - X[:, 3])
    sample = make_sample(X, y)
    penalty, lams = make_penalty(sample), np.array([0.1, 1e-4, 1e-9, 0])
    solution = solve_penalized_path(sample, family, penalty, lams)
    assert len(solution.coefs) == 3 and "separated" in solution.stopped
    assert compute_violation(sample, family, penalty, lams, solution.coefs) < 1e-8
    assert len(solve_penalized_path(sample, family, penalty, lams[-1:]).coefs) == 0


def test_outlier_is_not_reported_as_separation():
    X = make_columns(200, 4)
    y = make_response(X, BINOMIAL)
    X[0, 0], y[0] = 1e6, 1
    all_rows, other_rows = make_sample(X, y), make_sample(X, y, rows=np.arange(1, 200))
    fits = [
        solve_penalized_path(s, BINOMIAL, make_penalty(s), np.zeros(1)).coefs
        for s in (all_rows, other_rows)
    ]
    np.testing.assert_allclose(fits[0].to_dense(4), fits[1].to_dense(4), atol=1e-6)


@parametrize_family
def test_saturated_path_stops_early(family):
    X = make_columns(40, 300)
    sample = make_sample(X, y := make_response(X, family))
    penalty = make_penalty(sample)
    lams = compute_lam_max(sample, family, penalty) * np.geomspace(1, 1e-6, 60)
    solution = solve_penalized_path(sample, family, penalty, lams, may_stop=True)
    deviances = family.compute_unit_deviance(
        y[:, None], sample.compute_linear_predictor(solution.coefs)
    ).sum(axis=0)
    assert solution.stopped and deviances[-1] < 1e-3 * deviances[0] <= deviances[-2]


def test_path_with_dominant_effect_continues_to_weak_effect():
    X = make_columns(100, 300, rho=0)
    sample = make_sample(X, 1000 * X[:, 0] + X[:, 1])
    lams = 1000 * np.geomspace(1, 1e-4, 40)
    solution = solve_penalized_path(sample, GAUSSIAN, make_penalty(sample), lams, may_stop=True)
    assert solution.coefs.to_dense(300)[-1, 2] > 0.8


@parametrize_family
@parametrize_shape
@pytest.mark.parametrize("upper", [np.inf, 0.3])
def test_refit_is_unpenalized_on_each_support(family, shape, upper):
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, family))
    _, coefs = check_path(sample, family, penalty := make_penalty(sample, 0.7, upper=upper), 0.01)
    refitted = refit_unpenalized(sample, family, penalty, coefs).coefs
    before, after = coefs.to_dense(sample.p), refitted.to_dense(sample.p)
    unchanged = (before == after).all(axis=1) & before[:, 1:].any(axis=1)
    assert not unchanged[:4].any() and (shape[1] > 75 or not unchanged.any())
    for model in np.flatnonzero(~unchanged):
        is_active = before[model, 1:] != 0
        bounds = ElasticNetPenalty(
            penalty.l1, penalty.l2, *np.where(is_active, [[-np.inf], [upper]], 0)
        )
        assert compute_violation(sample, family, bounds, [0], refitted.take([model])) < 1e-8


def test_refit_returns_separated_model_unchanged():
    X = make_columns(100, 5)
    sample = make_sample(X, (X[:, 0] > 0) * 1.0)
    _, coefs = check_path(sample, BINOMIAL, penalty := make_penalty(sample))
    np.testing.assert_array_equal(
        refit_unpenalized(sample, BINOMIAL, penalty, coefs).coefs.to_dense(5)[1:],
        coefs.to_dense(5)[1:],
    )


@parametrize_shape
def test_path_is_invariant_to_work_per_kernel_call(shape, monkeypatch):
    X = make_columns(*shape)
    sample = make_sample(X, make_response(X, GAUSSIAN))
    lams, coefs = check_path(sample, GAUSSIAN, penalty := make_penalty(sample))
    monkeypatch.setattr(active_set, "WORK_PER_CALL", 1.0)
    sliced = solve_penalized_path(sample, GAUSSIAN, penalty, lams).coefs
    np.testing.assert_allclose(sliced.to_dense(sample.p), coefs.to_dense(sample.p), atol=1e-8)


def test_kkt_violation_above_tolerance_raises_convergence_error(monkeypatch):
    X = make_columns(50, 5)
    sample = make_sample(X, make_response(X, GAUSSIAN))
    monkeypatch.setattr("leanfit.solvers.penalized.problem.KKT_TOLERANCE", 1e-30)
    with pytest.raises(ConvergenceError, match="optimality"):
        solve_penalized_path(sample, GAUSSIAN, make_penalty(sample), np.array([0.01]))


@parametrize_family
@pytest.mark.parametrize(
    ("shape", "form", "intercept"),
    [
        ((60, 8), np.asarray, False),
        ((200, 40), np.asarray, True),
        ((30, 90), sparse.csc_array, True),
    ],
)
def test_proximal_solver_satisfies_elastic_net_kkt(family, shape, form, intercept):
    rng, (n, p) = np.random.default_rng(2), shape
    X = make_columns(n, p, rho=0.9)
    X[:, 6], X[:, 7] = 0, X[:, 3]
    offset = None if family is GAUSSIAN else rng.normal(size=n) / 2
    y, weights = make_response(X, family), rng.uniform(0.1, 3, n)
    sample = make_sample(form(X), y, weights, offset, intercept=intercept)
    lower, upper = rng.choice([-np.inf, -0.1, 0], p), rng.choice([np.inf, 0.2], p)
    penalty = make_penalty(sample, 1 if intercept else 0.5, np.arange(p) > 0, lower, upper)
    base = choose_solver(sample, family, penalty)
    solver = ProximalSolver(base)
    assert solver.compute_lam_max() == pytest.approx(base.compute_lam_max())
    lams = solver.compute_lam_max() * np.geomspace(1, 1e-3, 6)
    assert compute_violation(sample, family, penalty, lams, solver.solve_path(lams).coefs) < 1e-8


@parametrize_family
def test_proximal_solver_with_implicit_hessian_satisfies_kkt(family, monkeypatch):
    monkeypatch.setattr(proximal, "MAX_HESSIAN_SIZE", 0)
    X = make_columns(30, 60)
    sample = make_sample(X, make_response(X, family))
    penalty, lams = make_penalty(sample, 0.5), np.array([0.2, 0.1])
    coefs = ProximalSolver(choose_solver(sample, family, penalty)).solve_path(lams).coefs
    assert compute_violation(sample, family, penalty, lams, coefs) < 1e-8


@parametrize_family
@pytest.mark.parametrize("alpha", [0, 0.01])
def test_wide_sparse_path_with_small_alpha_satisfies_kkt(family, alpha, monkeypatch, rng):
    X = sparse.random_array((50, 10_000), density=0.01, rng=rng, format="csc")
    sample = make_sample(X, make_response(rng.normal(size=(50, 5)), family))
    if not alpha:  # coordinate descent needs thousands of sweeps here
        monkeypatch.delattr(CoordinateDescent, "refine_coefs")
    penalty = make_penalty(sample, alpha)
    lams = np.geomspace(1, 1e-3, 8)
    coefs = solve_penalized_path(sample, family, penalty, lams).coefs
    assert compute_violation(sample, family, penalty, lams, coefs) < 1e-8
