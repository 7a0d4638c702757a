"""Formulas against R's `lm`. The sample is from `python formula_generator.py 300 0 OUTPUT`."""

import json

import numpy as np
import pytest
from formula_generator import DATA_PATH, assert_equals_r, read_data
from support import close, plain_loop

import leanfit as lf

CASES = [json.loads(line) for line in DATA_PATH.with_name("lm.jsonl").read_text().splitlines()]
DATA = read_data()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_generated_formula_equals_r(case):
    assert_equals_r(case, DATA)


def test_saved_model_predicts_single_rows_like_the_full_table(tmp_path):
    for case in CASES[::5]:
        fit = lf.ols(case["formula"], DATA)
        fit.save(tmp_path / "model.json")
        model, expected = lf.load(tmp_path / "model.json"), fit.predict(DATA)
        for row in range(2):
            close(model.predict(DATA.iloc[row].to_dict()), expected[[row]])


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("flag", ["flag"]),
        ("x * flag", ["x", "flag", "x:flag"]),
        ("x:flag", ["x:flag[False]", "x:flag[True]"]),
        ("0 + flag + I(z > 0)", ["flag[False]", "flag[True]", "I(z > 0)"]),
        ("relevel(factor(k), 2)", [f"relevel(factor(k), 2)[T.{k}]" for k in (1, 3, 4)]),
        ("C(dose, contr.treatment(3))", [f"C(dose, contr.treatment(3))[T.{d}]" for d in (20, 50)]),
        ("C(f, contr.treatment(3, 2))", [f"C(f, contr.treatment(3, 2))[T.{f}]" for f in "ac"]),
        ("C(k, contr.treatment(base=3))", [f"C(k, contr.treatment(base=3))[T.{k}]" for k in "124"]),
        ("cut(x, 3)", ["cut(x, 3)[T.2]", "cut(x, 3)[T.3]"]),
    ],
)
def test_factor_coding_gives_expected_columns(terms, expected):
    assert list(lf.ols(f"y ~ {terms}", DATA).coef.index[1:]) == expected


def test_boolean_factor_accepts_zero_and_one_in_new_data():
    fit = lf.ols("y ~ x:flag", DATA)
    close(fit.predict(DATA.astype({"flag": int})), fit.predict(DATA))


def test_mean_imputation_keeps_rows_and_uses_the_training_mean():
    fit = lf.ols("y ~ ifelse(is.na(gappy), mean(gappy, na.rm=TRUE), gappy)", DATA)
    expected = lf.ols("y ~ gappy", DATA.fillna({"gappy": DATA["gappy"].mean()}))
    close(fit.coef, expected.coef)
    close(fit.predict({"gappy": np.nan}), expected.predict({"gappy": DATA["gappy"].mean()}))


def test_cut_by_count_is_refitted_in_each_fold():
    labels = np.argsort(np.argsort(DATA["x"].to_numpy())) // 10  # the ends move the breaks
    _, expected = plain_loop(lambda data: lf.ols("y ~ cut(x, 3)", data), DATA, labels)
    close(lf.cross_validate("y ~ cut(x, 3)", DATA, cv=labels).error, expected)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("as.numeric(dose)", "as.character"),
        ("ifelse(flag, f, g)", "level numbers"),
        ("I(f > 'a')", "text and factors"),
        ("I(s > 3)", "should hold numbers"),
        ("ifelse(flag, s, 0)", "should hold numbers"),
        ("I(f == c('a', 'b'))", "%in%"),
        ("factor(k, labels=c(4, 3, 2, 1))", "needs levels"),
        ("relevel(dose, 20)", "in quotes"),
        ("C(k, contr.treatment(3))", "its 4 levels"),
        ("x + (1 | f)", "random effects"),
        ("1 * x", "no terms"),
        ("stats::offset(z)", "no function"),
        ("poly(x, z)", "only the first argument"),
        ("offset(poly(x, 2))", "single column"),
        ("factor(poly(x, 2))", "single column"),
        ("log(`x)", "syntax"),
        ("I(log(z) > 0)", "undefined"),
    ],
)
def test_ambiguous_or_unsupported_spelling_is_rejected(terms, cause):
    with pytest.raises(lf.InputError, match=cause):
        lf.ols(f"y ~ {terms}", DATA)
