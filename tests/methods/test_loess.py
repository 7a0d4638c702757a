"""Loess against its definition, written as a plain loop, and against R."""

import pickle
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import leanfit as lf

PRESTIGE = lf.datasets.load("prestige")
NEW = pd.DataFrame({"income": [300, 7000, 40000], "education": [6, 11, 17], "women": [0, 30, 99]})

# predict(loess(..., surface = "direct", statistics = "exact"), NEW, se = TRUE) in R 4.2.2
FROM_R = [
    ("prestige ~ income", {"span": 0.5},
     [19.421576596, 49.000723178, 40.455773071], [9.9738633303, 2.722503937, 59.618905816]),
    ("prestige ~ income", {"span": 0.3, "degree": 0},
     [27.109331776, 48.286428103, 76.42861164], [3.0320995973, 2.6200063345, 5.0234995981]),
    ("prestige ~ income * education", {"span": 2, "degree": 1},
     [17.331623778, 48.457168564, 110.79553038], [1.6279741518, 0.76160557692, 6.5963548664]),
    ("prestige ~ income + education + women", {},
     [33.251726971, 47.630614004, 234.91043562], [15.379961312, 2.9667199423, 333.78008752]),
]  # fmt: skip
WEIGHTED_FROM_R = [15.604896216, 51.252698661, 41.962723276]

DRAWS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "tied": lambda rng, shape: 1.0 * rng.integers(0, 12, shape),
    "clusters": lambda rng, shape: rng.random(shape) + 50 * (rng.random(shape) < 0.3),
}


def simulate(n, predictors=1, draw="uniform"):
    rng = np.random.default_rng(1)
    X = DRAWS[draw](rng, (n, predictors))
    y = np.sin(9 * X[:, 0].argsort().argsort() / n) + 0.3 * rng.standard_normal(n)
    return X, y, rng.uniform(0.2, 3, n)


def operator(X, weights, targets, span, degree):
    """The matrix that turns y into the fits at the targets."""
    n, p = X.shape
    cut = int(np.ceil(n / 10))
    units = np.sort(X, axis=0)[cut:-cut].std(axis=0)
    terms = [list(t) for k in range(degree + 1) for t in combinations_with_replacement(range(p), k)]
    rows = []
    for target in targets:
        offsets = (X - target) / units
        distances = np.linalg.norm(offsets, axis=1)
        radius = np.sort(distances)[int(n * span + 1e-5) - 1]
        root = np.sqrt(weights * np.clip(1 - (distances / radius) ** 3, 0, 1) ** 3)
        Z = root[:, None] * np.column_stack([offsets[:, term].prod(axis=1) for term in terms])
        norms = np.linalg.norm(Z, axis=0) + 1e-300
        rows.append(np.linalg.pinv(Z / norms, 1e-13)[0] / norms[0] * root)
    return np.array(rows)


@pytest.mark.parametrize(("formula", "options", "fit", "se"), FROM_R)
def test_fits_and_standard_errors_agree_with_r(formula, options, fit, se):
    predicted = lf.loess(formula, PRESTIGE, **options).predict(NEW, se=True)
    assert_allclose(predicted.fit, fit, 1e-8)
    assert_allclose(predicted.se, se, 1e-8)


def test_weights_agree_with_r():
    smoother = lf.loess("prestige ~ income", PRESTIGE, weights="education")
    assert_allclose(smoother.predict(NEW), WEIGHTED_FROM_R, 1e-8)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("predictors", "degree"), [(1, 0), (1, 1), (1, 2), (2, 2), (3, 1), (4, 2)])
def test_the_definition(draw, predictors, degree):
    X, y, w = simulate(200, predictors, draw)
    for span in (0.4, 0.8):
        smoother = lf.loess(X, y, span, degree=degree, weights=w)
        L = operator(X, w, X, span, degree)
        rss = w @ (y - L @ y) ** 2
        sigma = np.sqrt(rss / (w @ (np.eye(200) - L) ** 2 @ (1 / w)))
        predicted = smoother.predict(X, se=True)
        assert_allclose(predicted.fit, L @ y, 0, 1e-7)
        assert_allclose(predicted.se, sigma * np.sqrt(L**2 @ (1 / w)), 1e-6)
        assert_allclose([smoother.df, smoother.table.rss[0]], [L.trace(), rss], 1e-8)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("n", "predictors"), [(30_000, 1), (3000, 2)])
def test_many_rows_on_any_number_of_threads(draw, n, predictors):
    X, y, w = simulate(n, predictors, draw)
    one, two = (lf.loess(X, y, [0.3, 0.75], weights=w, n_jobs=jobs) for jobs in (1, 2))
    assert one.table.equals(two.table)
    rows = [*range(10), X[:, 0].argmin(), X[:, 0].argmax()]
    assert_allclose(one.predict(X)[rows], operator(X, w, X[rows], one.span, 2) @ y, 0, 1e-6)


@pytest.mark.parametrize("predictors", [1, 2])
def test_a_quadratic_is_reproduced_far_beyond_the_range(predictors):
    X = simulate(100, predictors)[0]
    new = np.array([[-3.0], [0.5], [1000.0]]).repeat(predictors, axis=1)
    y, expected = (2 + Z[:, 0] * Z[:, -1] - Z[:, 0] for Z in (X, new))
    assert_allclose(lf.loess(X, y, 0.3).predict(new), expected, 1e-8)


@pytest.mark.parametrize("predictors", [1, 2])
def test_units_and_origins_do_not_matter(predictors):
    X, y, w = simulate(150, predictors)
    X = np.round(X * 1024) / 1024  # so that the shift is exact
    plain = lf.loess(X, y, 0.3, weights=w).predict(X, se=True)
    for moved in (X + 1e9, X * [1e-8, 1e8][:predictors]):
        predicted = lf.loess(moved, y + 1e6, 0.3, weights=w * 1e-9).predict(moved, se=True)
        assert_allclose(predicted - [1e6, 0], plain, 0, 1e-8)


def test_ties_give_group_means():
    x = np.repeat([1.0, 2.0, 4.0], 20)[:, None]
    y = np.random.default_rng(0).standard_normal(60)
    means = y.reshape(3, 20).mean(axis=1)
    for span in (0.1, 0.5, 1.0):
        assert_allclose(lf.loess(x, y, span).predict(x), means.repeat(20), 0, 1e-12)
    between = [[1.2], [1.5], [9.0]]
    assert_allclose(lf.loess(x, y, 0.1).predict(between), [means[0], means[:2].mean(), means[2]])
    # Two values of x have weight, so the fit is the line through them.
    assert_allclose(lf.loess(x, y, 1.0).predict([[1.25]]), means[:2] @ [0.75, 0.25])


def test_redundant_predictors_change_nothing():
    X, y, _ = simulate(100)
    expected = lf.loess(X, y).predict(X)
    for extra in (np.full_like(X, 0.1), 3 * X + 1):
        both = np.hstack([X, extra])
        assert_allclose(lf.loess(both, y).predict(both), expected, 0, 1e-9)
    assert_allclose(lf.loess(sparse.csr_array(X), y).predict(X), expected)


@pytest.mark.parametrize("rule", ["cv", "gcv", "aicc"])
def test_a_constant_response_takes_the_widest_span(rule):
    X = simulate(50)[0]
    smoother = lf.loess(X, np.full(50, 0.1), rule)
    assert smoother.span == 1
    assert (smoother.predict(X) == 0.1).all()


@pytest.mark.parametrize(("predictors", "draw"), [(1, "uniform"), (1, "tied"), (2, "uniform")])
@pytest.mark.parametrize("cv", ["loo", np.arange(60) % 5])
def test_cross_validation_is_a_plain_loop(predictors, draw, cv):
    X, y, w = simulate(60, predictors, draw)
    labels = np.arange(60) if isinstance(cv, str) else cv
    spans = [0.5, 0.15 if predictors > 1 else 0.085, 1.5]
    smoother = lf.loess(X, y, spans, weights=w, cv=cv)
    for span, error in zip(spans, smoother.table.cv_error, strict=True):
        fits = np.empty(60)
        for test in labels == np.unique(labels)[:, None]:
            fits[test] = lf.loess(X[~test], y[~test], span, weights=w[~test]).predict(X[test])
        assert error == pytest.approx(np.average((y - fits) ** 2, weights=w), 1e-7)
    assert smoother.span == spans[smoother.table.cv_error.argmin()]


@pytest.mark.parametrize(("rule", "column"), [("gcv", "gcv"), ("aicc", "aicc"), ("cv", "cv_error")])
def test_the_search_matches_trying_every_span(rule, column):
    X, y, _ = simulate(300)
    every = lf.loess(X, y, np.arange(10, 301) / 300, cv=10).table
    chosen = lf.loess(X, y, rule)
    assert chosen.span == every.span[every[column].argmin()]
    assert chosen.table.span.is_monotonic_increasing


def test_refit_chooses_the_span_again():
    X, y, _ = simulate(200)
    smoother = pickle.loads(pickle.dumps(lf.loess(X, y, "cv", seed=3)))
    again = smoother.refit(X[:80], y[:80] ** 2)
    assert again.span == lf.loess(X[:80], y[:80] ** 2, "cv", seed=3).span != smoother.span


def test_missing_values():
    data = PRESTIGE.assign(income=PRESTIGE.income.mask(PRESTIGE.index < 2))
    smoother = lf.loess("prestige ~ log(income)", data, "aicc")
    assert smoother.n_dropped == 2
    assert "2 dropped" in smoother.summary()
    assert smoother.predict(data[:3], se=True).isna().sum().tolist() == [2, 2]
    assert smoother.predict(data[:1], se=True).isna().all(axis=None)


def test_a_fit_through_every_row_is_never_chosen():
    X, y, _ = simulate(40)
    smoother = lf.loess(X, y, [0.1, 1.0])
    assert smoother.span == 1
    assert smoother.table.gcv[0] == smoother.table.aicc[0] == np.inf
    with pytest.raises(lf.InputError, match="wider `span=`"):
        lf.loess(X, y, 0.1).predict(X, se=True)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("prestige ~ income", {"span": 0.03}, "takes 3 of 102.*at least 0.04 "),
        ("prestige ~ income", {"span": 0.04, "cv": 5}, "takes 3 of 81"),
        ("prestige ~ income", {"span": "gvc"}, "Did you mean 'gcv'"),
        ("prestige ~ income", {"span": [0.5, 0]}, "span must be"),
        ("prestige ~ income", {"span": []}, "empty"),
        ("prestige ~ income", {"degree": 3}, "degree"),
        ("prestige ~ income + type", {}, "factor type"),
        ("prestige ~ 1", {}, "1 to 4 predictors"),
        ("prestige ~ poly(income, 5)", {}, "1 to 4 predictors"),
    ],
)
def test_bad_input(formula, options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.loess(formula, PRESTIGE, **options)


def test_cross_validating_a_smoother_chooses_the_span_in_each_fold():
    labels = np.arange(len(PRESTIGE)) % 3
    fits = np.empty(len(PRESTIGE))
    for test in labels == np.arange(3)[:, None]:
        fits[test] = lf.loess("prestige ~ women", PRESTIGE[~test], "gcv").predict(PRESTIGE[test])
    smoother = lf.loess("prestige ~ women", PRESTIGE, "gcv")
    error = lf.cross_validate(smoother, PRESTIGE, cv=labels).error
    assert error == pytest.approx(np.mean((PRESTIGE.prestige - fits) ** 2))
