import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close

import leanfit as lf


@pytest.fixture
def data(rng):
    x = rng.uniform(0, 2, 200)
    return pd.DataFrame({"x": x, "y": np.exp(2 + x + 0.3 * rng.standard_normal(200))})


@pytest.mark.parametrize(
    ("response", "invert"),
    [
        ("log(y)", np.exp),
        ("np.log10(y)", lambda z: 10**z),
        ("log2(y)", np.exp2),
        ("log(y, base=3)", lambda z: 3**z),
        ("log1p(y)", np.expm1),
        ("log(y / 1000 + 1)", lambda z: 1000 * np.expm1(z)),
        ("I(5 - 100 * log(y))", lambda z: np.exp((5 - z) / 100)),
        ("sqrt(y)", np.square),
        ("yeojohnson(y, 0)", np.expm1),
        ("yeojohnson(y, 0.3)", lambda z: (1 + 0.3 * z) ** (1 / 0.3) - 1),
        ("yeojohnson(y, -0.2)", lambda z: (1 - 0.2 * z) ** -5 - 1),
        ("yeojohnson(-y - 30, 1.5)", lambda z: (1 - 0.5 * z) ** 2 - 31),
        ("y", lambda z: z),
    ],
)
def test_original_scale_is_duans_estimate_with_mapped_bounds(response, invert, data, tmp_path):
    fit = lf.ols(f"{response} ~ x", data)
    fit.save(tmp_path / "model.json")
    expected = invert(fit.predict(data)[:, None] + fit.residuals.to_numpy()).mean(axis=1)
    bounds = np.sort(invert(fit.predict_interval(data, 0.8)[["lower", "upper"]].to_numpy()))
    for model in fit, lf.load(tmp_path / "model.json"):
        close(model.predict(data, kind="original"), expected)
        close(model.predict_interval(data, 0.8, kind="original"), np.c_[expected, bounds])


@pytest.mark.parametrize(
    ("response", "shift"),
    [
        ("yeojohnson(y, 0.5)", -30),
        ("yeojohnson(y, -2)", 1e5),
        ("yeojohnson(y, 4)", -1e5),
        ("scale(log(y))", 0),
    ],
)
def test_exact_fit_recovers_the_response(response, shift, data):
    data = data.assign(y=data["y"] + shift)
    data["z"] = lf.ols(f"{response} ~ x", data).design.y
    close(lf.ols(f"{response} ~ z", data).predict(data, kind="original"), data["y"])


def test_weighted_path_smears_each_candidate(data, rng):
    weights = stats.uniform(1).rvs(200, rng)
    path = lf.lasso("log(y) ~ x", data, weights=weights, n_lam=3)
    eta = path.predict(data)
    factors = np.average(data[["y"]].to_numpy() / np.exp(eta), 0, weights)
    close(path.predict(data, kind="original"), np.exp(eta) * factors)


def test_negative_square_root_bound_becomes_zero(data):
    intervals = lf.ols("sqrt(y) ~ x", data).predict_interval({"x": [-0.5]}, 0.99, kind="original")
    assert intervals["lower"].item() == 0


@pytest.mark.parametrize("response", ["abs(y)", "log(y / x)", "I(1 / y)"])
def test_transform_without_an_inverse_is_refused_by_name(response, data, tmp_path):
    lf.ols(f"{response} ~ x", data).save(tmp_path / "model.json")
    with pytest.raises(lf.InputError, match="cannot undo"):
        lf.load(tmp_path / "model.json").predict(data, kind="original")
