import json

import numpy as np
import pytest
from support import METHODS, TESTS, close, read, regression

import leanfit as lf

FORMAT_1_PATH = TESTS / "fixtures" / "model_version_1.json"


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_load_returns_the_saved_predictions_and_summary(method, prestige, tmp_path):
    fit = method("log(prestige) ~ poly(income, 2) + type * education", prestige, cv=4).select("cv")
    fit.save(tmp_path / "model.json")
    saved = lf.load(tmp_path / "model.json")
    assert np.array_equal(saved.predict(prestige), fit.predict(prestige), equal_nan=True)
    assert saved.coef.equals(fit.coef)
    assert (saved.selected, saved.lam, saved.n_dropped) == (fit.selected, fit.lam, 4)
    assert saved.summary() == fit.summary()


def test_file_size_is_independent_of_row_count(tmp_path):
    sizes = []
    for n in (50, 5000):
        X, y = regression(n)
        fit = lf.ridge(
            X, y > 1, family="binomial", weights=np.arange(1, n + 1), cv=np.arange(n) % 3
        ).select()
        fit.save(tmp_path / "model.json")
        close(lf.load(tmp_path / "model.json").predict(X), fit.predict(X))
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_format_1_fixture_predicts_as_a_new_fit():
    saved, prestige = lf.load(FORMAT_1_PATH), read("prestige")
    fit = lf.ols(saved.encoding.formula.text, prestige)
    close(saved.predict(prestige), fit.predict(prestige))
    assert "R² = " in saved.summary()


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda text: text[:200], "not a saved model"),
        (lambda text: "[]", "format must be"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 99'), "version 99"),
        (lambda text: json.dumps({**json.loads(text), "coef": [["Intercept", 1]]}), "damaged"),
        (lambda text: text.replace("sqrt(women)", "exec('print(1)')"), "no function 'exec'"),
    ],
)
def test_invalid_file_raises_input_error(mutate, message, tmp_path, prestige):
    (tmp_path / "model.json").write_text(mutate(FORMAT_1_PATH.read_text()))
    with pytest.raises(lf.InputError, match=message):
        lf.load(tmp_path / "model.json").predict(prestige)
