"""A family that is defined outside the package gets everything that is shared."""

import numpy as np
import pytest
from support import as_table, close, regression

import leanfit as lf
from leanfit.families import FAMILIES, Family, register_family


class Geometric(Family):
    """Counts with variance μ + μ², under the log link, which is not canonical."""

    name = "geometric"
    mean_bounds = (0.0,)

    def apply_link(self, mean):
        return np.log(mean)

    def apply_inverse_link(self, eta):
        return np.exp(eta)

    def compute_variance(self, mean):
        return mean + mean**2

    def compute_unit_deviance(self, y, eta):
        log_y = np.log(np.where(y > 0, y, 1))
        return 2 * (y * (log_y - eta) - (1 + y) * (np.log1p(y) - np.logaddexp(0, eta)))

    def compute_negative_gradient(self, y, mean):
        return (y - mean) / (1 + mean)

    def compute_hessian_weights(self, y, mean):
        return (1 + y) * mean / (1 + mean) ** 2


@pytest.fixture
def geometric_family():
    register_family(Geometric())
    yield
    del FAMILIES["geometric"]


def test_custom_family_gets_cv_selection_saving_and_plots(geometric_family, tmp_path, rng):
    X, _ = regression(400)
    y = rng.geometric(1 / (1 + np.exp(0.5 + X[:, 0]))) - 1
    data = as_table(X, y)
    path = lf.lasso("y ~ .", data, family="geometric", cv=5)
    fit = path.select("1se")
    assert fit.selected == ["x0"]

    mean = fit.predict(data)
    gradient = (y - mean) / (1 + mean) @ X / X.std(axis=0) / len(y)
    close(gradient[0], fit.lam, 1e-6)
    assert np.abs(gradient[1:]).max() <= fit.lam

    fit.save(tmp_path / "model.json")
    close(lf.load(tmp_path / "model.json").predict(data), mean)
    assert path.plot("cv").lines
    assert fit.plot("residuals").collections
