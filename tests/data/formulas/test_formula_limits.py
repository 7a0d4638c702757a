import numpy as np
import pandas as pd
import pytest
from support import as_table, regression

import leanfit as lf

DATA = as_table(*regression(n=50, p=40))


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (".^7", "limit is 200,000"),
        (".^3 * .^3", "limit is 200,000"),
        (":".join(DATA.columns[:40]), "5,000,000"),
        ("bs(x0, degree=100000)", "limit is 50"),
        ("poly(x0, 51)", "limit is 50"),
        ("ns(x0, 1e9)", "limit is 1,000"),
        ("bs(x0, knots=1:2000)", "limit is 1,000"),
        ("cut(x0, 1e9)", "limit is 1,000"),
        ("I(x0 %in% 1:1e12)", "100,000"),
        ("factor(x0):factor(x1):factor(x2):factor(x3)", "limit is 1,000,000|memory"),
        ("(" * 2000 + "x0" + ")" * 2000, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_oversized_term_is_rejected(terms, cause):
    with pytest.raises(lf.InputError, match=cause):
        lf.ols(f"y ~ {terms}", DATA)


def test_power_above_the_term_count_gives_all_interactions():
    assert lf.ols("y ~ (x0 + x1)^10000000", DATA).selected == ["x0", "x1", "x0:x1"]


def test_long_sum_in_brackets_needs_no_recursion():
    assert lf.ols(f"y ~ ({' + '.join(['x0', 'x1'] * 3000)})", DATA).selected == ["x0", "x1"]


@pytest.mark.parametrize(
    "template", ["y ~ {}", "{}x0", "y ~ ({}x0", "y ~ I({}1 2)", "y ~ I({}'a')"]
)
def test_error_message_shortens_long_formula(template):
    with pytest.raises(lf.InputError) as error:
        lf.ols(template.format("x0 + " * 3000), DATA)
    assert len(str(error.value)) < 500


@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y"])
def test_text_among_numbers_error_names_missing_option(formula):
    data = pd.DataFrame({"x": ["1", "2", "?", "4"], "y": np.arange(4.0)})
    with pytest.raises(lf.InputError, match=r"'\?'.*`missing=`"):
        lf.ols(formula, data)
