import numpy as np
import pandas as pd
import pytest
from support import as_table, close, regression

import leanfit as lf


def simulate_confounding(seed, n=100, p=150, groups=None):
    """Five controls predict the treatment strongly and the response weakly. The effect is 0.5."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))

    def draw_noise():
        shared = 0 if groups is None else rng.standard_normal(groups.max() + 1)[groups]
        return rng.standard_normal(n) + shared

    d = 0.8 * X[:, :5].sum(axis=1) + draw_noise()
    return as_table(X, 0.5 * d + 0.3 * X[:, :5].sum(axis=1) + draw_noise()).assign(d=d)


@pytest.mark.parametrize("groups", [None, np.arange(100) % 25], ids=["independent", "clustered"])
def test_interval_covers_with_more_controls_than_rows(groups):
    effects = [
        lf.estimate_effect("y ~ .", simulate_confounding(seed, groups=groups), "d", cluster=groups)
        for seed in range(40)
    ]
    tables, naive = (pd.concat([getattr(e, name) for e in effects]) for name in ("table", "naive"))
    assert ((tables["lower"] < 0.5) & (tables["upper"] > 0.5)).mean() >= 0.875
    assert ((naive["lower"] < 0.5) & (naive["upper"] > 0.5)).mean() < 0.5


def test_effect_equals_least_squares_on_the_kept_controls():
    data = simulate_confounding(0)
    effect = lf.estimate_effect("y ~ .", data, "d", force_in=["x99"], covariance="HC3")
    assert {"x0", "x1", "x2", "x3", "x4", "x99"} <= set(effect.controls)
    expected = lf.ols(f"y ~ d + {' + '.join(effect.controls)}", data, covariance="HC3").table
    close(effect.table[["estimate", "se"]], expected.loc[["d"], ["estimate", "se"]])
    assert effect.table.columns.tolist() == ["estimate", "se", "p_value", "lower", "upper"]


def test_effect_does_not_depend_on_the_controls_units():
    data = simulate_confounding(1)
    X, scales = data.drop(columns="y").to_numpy(), np.append(np.geomspace(1e-4, 1e4, 150), 1)
    close(*(lf.estimate_effect(Z, data["y"], 150).table for Z in (X, X * scales)), 1e-6)


def test_factor_treatment_has_a_row_for_each_column(rng):
    data = simulate_confounding(2, n=200)
    data["d"] = pd.cut(data["d"], [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"])
    effect = lf.estimate_effect("y ~ .", data, "d")
    assert effect.table.index.tolist() == ["d[T.mid]", "d[T.high]"]
    assert "d[T.high]" in lf.make_table({"effect": effect}).to_markdown().replace("\\", "")
    assert effect.plot().lines


def test_binary_response_gives_the_log_odds_ratio():
    data = simulate_confounding(3, n=400, p=40)
    data["y"] = data["y"] > 0
    effect = lf.estimate_effect("y ~ .", data, "d", family="binomial")
    expected = lf.fit_glm(f"y ~ d + {' + '.join(effect.controls)}", data, family="binomial")
    close(effect.table["estimate"], expected.coef[["d"]], 1e-6)


def test_plentiful_rows_keep_all_controls():
    effect = lf.estimate_effect(*regression(200), treatment="x2")
    assert effect.controls == ["x0", "x1", "x3", "x4"]


@pytest.mark.parametrize(
    ("formula", "treatment", "message"),
    [
        ("y ~ x0 * x1", "x0", "changes with the treatment"),
        ("y ~ x0 + x1 + I(x1 + x2) + x2", ["x1", "x2"], "changes with|not determined"),
        ("y ~ x0 + copy", "x0", "not determined"),
        ("y ~ .", (), "at least one term"),
        ("y ~ .", "x00", "Did you mean 'x0'"),
    ],
)
def test_unidentified_treatment_is_input_error(formula, treatment, message):
    data = as_table(*regression()).assign(copy=lambda frame: frame["x0"])
    with pytest.raises(lf.InputError, match=message):
        lf.estimate_effect(formula, data, treatment)
