"""Stepwise search against refitting every possible step."""

import numpy as np
import pandas as pd
import pytest
from subset_oracles import BruteForceSearch, make_random_design, simulate_ar1

import leanfit as lf
from leanfit.solvers.subsets import stepwise

DIRECTIONS = ["forward", "backward", "both"]


def check_against_refitting(seed, direction):
    formula, data, options = make_random_design(seed)
    if len(data) < 20:  # too few rows for a full model
        direction = "forward"
    if direction == "backward":
        formula = formula.replace("copy", "a").replace("sum", "a")
        options |= {"max_size": None, "force_in": ["b"] * (seed % 2)}
    criterion, penalty = [("aic", 2), ("bic", np.log(len(data)))][seed % 2]
    path = lf.stepwise(formula, data, direction=direction, criterion=criterion, **options)
    reference = BruteForceSearch(path.design, options["by"], options["force_in"])
    models = reference.run_stepwise(direction, penalty, options["max_size"])
    models = models[::-1] if direction == "backward" else models
    table = path.table
    assert list(table["terms"]) == list(map(reference.get_labels, models))
    assert list(table["size"]) == [reference.fit_model(model)[0] for model in models]
    np.testing.assert_allclose(
        table["rss"], [reference.fit_model(model)[1] for model in models], 1e-8
    )
    residuals = reference.y[:, None] - reference.X @ path.coefs.to_numpy().T
    np.testing.assert_allclose((residuals**2).sum(axis=0), table["rss"], 1e-8, 1e-15)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("seed", range(25))
def test_stepwise_matches_refitting_every_move(seed, direction):
    check_against_refitting(seed, direction)


@pytest.mark.parametrize("criterion", stepwise.CRITERIA)
def test_bidirectional_search_drops_redundant_term(criterion):
    X, y = simulate_ar1(200, 6, rho=0, effects=0)
    X[:, 2] = X[:, 0] + X[:, 1] + 0.5 * X[:, 2]
    y = X[:, 0] + X[:, 1] + 0.1 * y
    path = lf.stepwise(X, y, direction="both", criterion=criterion)
    values = path.table[criterion] * (-1 if criterion == "adj_r2" else 1)
    assert (np.diff(values) < 0).all()
    assert path.table["terms"][1] == ("x2",)
    last = set(path.select(criterion).selected)
    assert {"x0", "x1"} <= last and "x2" not in last
    # No single step improves on the last model.
    all_models = lf.best_subsets(X, y, nbest=20).table
    neighbors = all_models[[len(last ^ set(terms)) == 1 for terms in all_models["terms"]]]
    assert (neighbors[criterion] * (-1 if criterion == "adj_r2" else 1)).min() > values.iloc[-1]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("kind", ["polynomial", "nearly exact"])
def test_ill_conditioned_fits_match_qr(direction, kind):
    X, y = simulate_ar1(80, 10, noise=1e-9)
    if kind == "polynomial":
        x = np.linspace(1, 9, 80)
        X, y = x[:, None] ** np.arange(1, 11), np.sin(x) + 0.01 * X[:, 0]
    path = lf.stepwise(X, y, direction=direction)
    reference = BruteForceSearch(lf.ols((X - X.mean(axis=0)) / X.std(axis=0), y).design)
    models = reference.run_stepwise(direction, 2)[:: -1 if direction == "backward" else 1]
    assert list(path.table["terms"]) == list(map(reference.get_labels, models))
    np.testing.assert_allclose(
        path.table["rss"], [reference.fit_model(model)[1] for model in models], 1e-5
    )
    np.testing.assert_allclose(((path.predict(X).T - y) ** 2).sum(axis=1), path.table["rss"], 1e-5)


def test_forward_with_more_columns_than_rows_ends_at_the_rank(monkeypatch):
    monkeypatch.setattr(stepwise, "_KERNEL_CALL_WORK", 1)  # one step at a time
    X, y = simulate_ar1(12, 40)
    path = lf.stepwise(np.vstack([X, X[:3]]), np.append(y, y[:3] + 1), cv=5)
    reference = BruteForceSearch(path.design)
    assert list(path.table["terms"]) == list(
        map(reference.get_labels, reference.run_stepwise("forward", 2))
    )
    assert "rank ends the path at size 11" in str(path)
    assert np.isfinite(path.table["cv_error"]).all()


def test_backward_drops_aliased_columns_in_any_order():
    X, y = simulate_ar1(40, 5)
    data = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    expected = lf.stepwise("y ~ .", data, direction="backward").table
    data = data.assign(copy=2 * data["a"], sum=data["b"] + data["c"])
    table = lf.stepwise("y ~ .", data[data.columns[::-1]], direction="backward").table
    assert list(map(set, table["terms"])) == list(map(set, expected["terms"]))
    np.testing.assert_allclose(table["rss"], expected["rss"])


def test_size_of_factors_with_shared_level_equals_their_rank():
    rng = np.random.default_rng(0)
    absent = rng.random(120) < 0.3
    data = pd.DataFrame(
        {name: np.where(absent, "z", rng.choice(list("abc"), 120)) for name in "st"}
    )
    data = data.assign(x=rng.normal(size=120), y=rng.normal(size=120) + 3 * absent)
    for direction in ("forward", "backward"):
        path = lf.stepwise("y ~ .", data, direction=direction)
        reference = BruteForceSearch(path.design)
        models = sorted(reference.run_stepwise(direction, 2), key=len)
        assert list(path.table["terms"]) == list(map(reference.get_labels, models))
        np.testing.assert_allclose(
            path.table[["size", "rss"]], [reference.fit_model(m)[:2] for m in models]
        )


def test_fold_with_fewer_steps_uses_its_last_model():
    X, y = simulate_ar1(40, 8, effects=6, noise=3)
    folds = np.arange(40) % 4
    table = lf.stepwise(X, y, direction="both", cv=folds).table
    squared_errors, lengths = 0, []
    for fold in range(4):
        path = lf.stepwise(X[folds != fold], y[folds != fold], direction="both")
        predictions = path.predict(X[folds == fold])[:, np.minimum(table.index, len(path) - 1)]
        squared_errors += ((predictions - y[folds == fold, None]) ** 2).sum(axis=0)
        lengths.append(len(path))
    assert min(lengths) < len(table)
    np.testing.assert_allclose(table["cv_error"], squared_errors / 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "backward"}, "more rows than columns"),
        ({"direction": "both", "criterion": "cp"}, "sigma="),
        ({"direction": "up"}, "direction"),
        ({"criterion": "r2"}, "criterion"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.stepwise(*simulate_ar1(10, 10), **options)
