"""A method that is defined outside the package gets everything that is shared."""

from dataclasses import dataclass

import numpy as np
from support import as_table, close, plain_loop, regression

import leanfit as lf
from leanfit.api.common import fit_path
from leanfit.fitting.method import Candidates, Method


@dataclass(frozen=True, eq=False)
class Thresholding(Method):
    """Least squares, with the slopes below `lam` set to zero."""

    lams: tuple
    name = "thresholding"
    hyperparameters = ("lam",)

    def solve(self, sample, layout):
        slopes = np.linalg.solve(sample.gram[:-1, :-1], sample.gram[:-1, -1])
        slopes = slopes * (np.abs(slopes) >= np.array(self.lams)[:, None])
        coefs = sample.add_intercepts(slopes, np.arange(sample.p))
        return Candidates(coefs, {"lam": np.array(self.lams)})

    def fix_hyperparameters(self, candidates, index):
        return Thresholding((self.lams[index],))


def test_custom_method_gets_cv_selection_inference_saving_and_plots(tmp_path):
    def fit_thresholding(data, **shared):
        return fit_path(Thresholding((3, 1.5, 0.75, 0.3, 0.01)), "y ~ .", data, **shared)

    data, labels = as_table(*regression(200)), np.arange(200) % 5
    path = fit_thresholding(data, cv=labels)
    close(path.table["cv_error"], plain_loop(fit_thresholding, data, labels)[1])
    fit = path.select("1se")
    assert fit.selected == ["x0", "x1", "x3"]
    assert fit.bootstrap(20).selection_frequency["x0"] == 1
    assert fit.infer().table.index.tolist() == fit.selected
    assert lf.cross_validate(fit, cv=4).error < 1.5
    fit.save(tmp_path / "model.json")
    close(lf.load(tmp_path / "model.json").predict(data), fit.predict(data))
    assert path.plot("cv").lines
