import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import TESTS, as_table, close, regression

import leanfit as lf

R_FITS = [
    json.loads(line) for line in (TESTS / "fixtures" / "formulas.jsonl").read_text().splitlines()
]
EXTRAPOLATION_DATA = pd.DataFrame(
    {
        "education": [3, 11, 19],
        "income": [100, 7000, 40000],
        "women": [0, 50, 100],
        "type": ["wc", "bc", "prof"],
    }
)


@pytest.mark.parametrize("case", R_FITS, ids=lambda case: case["formula"])
def test_coefficients_and_extrapolation_equal_r(case, prestige, tmp_path):
    fit = lf.ols(case["formula"], prestige.dropna())
    np.testing.assert_allclose(np.sort(fit.table["estimate"]), case["coef"], 1e-8)
    close(fit.predict(EXTRAPOLATION_DATA), case["predictions"])
    fit.save(tmp_path / "model.json")
    close(lf.load(tmp_path / "model.json").predict(EXTRAPOLATION_DATA), case["predictions"])


def test_column_names_follow_terms_and_declared_levels(prestige):
    fit = lf.ols("prestige ~ type*poly(income,2) + I(women^2) + {education + 1}", prestige)
    assert list(fit.coef.index[:7]) == [
        "Intercept", "type[T.prof]", "type[T.wc]", "poly(income, 2)[1]", "poly(income, 2)[2]",
        "I(women^2)", "education + 1",
    ]  # fmt: skip
    assert fit.coef.index[-1] == "type[T.wc]:poly(income, 2)[2]"
    declared = prestige.astype({"type": pd.CategoricalDtype(["wc", "prof", "bc"])})
    assert list(lf.ols("prestige ~ type", declared).coef.index[1:]) == [
        "type[T.prof]",
        "type[T.bc]",
    ]


def test_formulaic_spellings_equal_r_spellings(prestige):
    expected = lf.ols("prestige ~ log(income) + I(women^2) + relevel(type, 'wc')", prestige)
    alternative = (
        "prestige ~ np.log(Q('income')) + I(women**2) + C(type, contr.treatment(base='wc'))"
    )
    close(lf.ols(alternative, prestige).coef, expected.coef)


def test_twenty_thousand_listed_columns_equal_dot(rng):
    data = as_table(rng.standard_normal((20, 20_000)), rng.standard_normal(20))
    listed = "y ~ " + " + ".join(data.columns[1:-1]) + " + x1:x2"
    paths = [lf.ridge(formula, data, lam=1) for formula in ("y ~ . - x0 + x1:x2", listed)]
    assert paths[0].coefs.shape == (1, 20_001)
    assert paths[0].coefs.equals(paths[1].coefs)


@pytest.mark.parametrize("power", [-2, -1e-12, 0, 1e-12, 0.5, 1, 2 - 1e-12, 2, 3])
def test_yeojohnson_equals_scipy(power):
    x = np.linspace(-5, 9, 30)
    data = pd.DataFrame({"x": x, "y": 1 + 2 * stats.yeojohnson(x, power)})
    close(lf.ols(f"y ~ yeojohnson(x, {power})", data).coef, [1, 2], 1e-10)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("power", [-6, -3, -1, 0, 4])
def test_yeojohnson_keeps_precision_for_large_values(power, sign):
    years = np.arange(1990.0, 2021)
    curve = ((1 + years) / 2000) ** power if power else np.log1p(years)
    data = pd.DataFrame({"x": sign * years, "y": curve})
    fit = lf.ols(f"y ~ yeojohnson(x, {power if sign > 0 else 2 - power})", data)
    close(fit.predict(data) - curve.mean(), curve - curve.mean(), 1e-9)


def test_splines_with_tied_values_extrapolate_a_line(rng):
    x = np.r_[np.zeros(70), rng.uniform(0, 5, 30)]
    for term in ("bs(x, 6)", "ns(x, 4)"):
        fit = lf.ols(f"y ~ {term}", pd.DataFrame({"x": x, "y": 1 + 2 * x}))
        close(fit.predict({"x": [-1, 0, 2, 7]}), [-1, 1, 5, 15], 1e-7)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("x0 + x1", "has the form"),
        ("y ~", "lacks a term"),
        ("y ~ x0 +", "lacks a term"),
        ("y ~ log(x0", "brackets"),
        ("y ~ x0 + y", "both the response"),
        ("y ~ x0 | x1", "Cannot read"),
        ("y ~ 2 * x0", "inside I"),
        ("y ~ . - x9", "no column 'x9'"),
        ("y ~ poli(x0, 2)", "Did you mean 'poly'"),
        ("y ~ poly(x0, 1.5)", "whole number"),
        ("y ~ sqrt(x0, x1)", "takes 1 argument"),
        ("y ~ I(3)", "each row"),
        ("y ~ I(x0[0])", "syntax"),
        ("y ~ I(__import__('os').getpid())", "Cannot read"),
        ("y ~ np.load('file')", "no function"),
    ],
)
def test_invalid_formula_error_names_the_cause(formula, cause):
    with pytest.raises(lf.InputError, match=cause):
        lf.ols(formula, as_table(*regression()))


def test_column_name_is_never_executed(tmp_path):
    name = f"open({str(tmp_path / 'ran')!r}, 'w')"
    data = as_table(*regression()).rename(columns={"x0": name})
    lf.ols("y ~ .^2", data).save(tmp_path / "model.json")
    assert name in lf.load(tmp_path / "model.json").coef
    assert not (tmp_path / "ran").exists()


def test_numeric_labels_match_across_dtypes(prestige):
    data = prestige.assign(band=(prestige["education"] // 3).astype(int))
    expected = lf.ols("prestige ~ factor(band)", data)
    close(lf.ols("prestige ~ band", data.astype({"band": str})).coef, expected.coef)
    close(expected.predict(data.astype({"band": float})), expected.predict(data))
    with pytest.raises(lf.InputError, match="numbers stored as text"):
        lf.ols("prestige ~ income", data.astype({"income": str}))


def test_response_with_permuted_index_is_rejected(prestige):
    with pytest.raises(lf.InputError, match="another order"):
        lf.ols(prestige[["income"]], prestige["prestige"].sort_values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 * x %% 7", lambda x: 2 * (x % 7)),
        ("(2 * x) %% 7", lambda x: 2 * x % 7),
        ("2 * x % 7", lambda x: 2 * x % 7),
        ("x * x %/% 3 %% 2^2", lambda x: x * (x // 3 % 4)),
        ("x + 3 * x %in% c(2, 6)", lambda x: x + 3 * np.isin(x, [2, 6])),
        ("!x %in% c(2, 6)", lambda x: ~np.isin(x, [2, 6])),
    ],
)
def test_operator_precedence_equals_r(text, expected):
    x = np.arange(20.0)
    close(lf.ols(f"y ~ I({text})", {"x": x, "y": 1.0 + expected(x)}).coef, [1, 1], 1e-10)


@pytest.mark.parametrize("term", ["cr(income, df=4, constraints='center')", "cc(women, df=3) - 1"])
def test_cubic_splines_equal_formulaic(term, prestige, tmp_path):
    reference = formulaic.model_matrix(term, prestige)
    coef = np.linalg.lstsq(reference, prestige["prestige"])[0]
    lf.ols(f"prestige ~ {term}", prestige).save(tmp_path / "model.json")
    new = prestige[["income", "women"]].head() * 3
    close(
        lf.load(tmp_path / "model.json").predict(new),
        reference.model_spec.get_model_matrix(new) @ coef,
    )


def test_namespace_and_bare_comparison_are_accepted(prestige):
    alternative = lf.ols("prestige ~ splines::ns(income, 2) + (women > 10)", prestige)
    close(alternative.coef, lf.ols("prestige ~ ns(income, 2) + I(women > 10)", prestige).coef)


def test_series_predictor_keeps_its_name(prestige):
    fit = lf.ols(prestige["income"], prestige["prestige"])
    assert fit.selected == ["income"]
    close(fit.predict(prestige["income"]), fit.predict(prestige))
