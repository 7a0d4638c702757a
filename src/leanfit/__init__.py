"""Choose linear models: subsets, shrinkage, cross-validation and honest inference afterwards."""

from leanfit.errors import ConvergenceError, InputError
from leanfit.version import __version__ as __version__

# Lazy, so that `import leanfit` and `leanfit --help` load no numerical library.
lazy import leanfit.datasets as datasets
lazy import leanfit.estimators as estimators  # noqa: F401  (needs an extra, so not in __all__)
lazy import leanfit.plots as plots  # noqa: F401
lazy from leanfit.api.averaging import average_models
lazy from leanfit.api.components import pcr, pls
lazy from leanfit.api.folds import folds, holdout
lazy from leanfit.api.glm import fit_glm
lazy from leanfit.api.least_squares import ols
lazy from leanfit.api.loess import loess
lazy from leanfit.api.penalized import adaptive_lasso, elastic_net, lasso, ridge
lazy from leanfit.api.selection import estimate_effect, select_by_knockoffs, select_stable_terms
lazy from leanfit.api.subsets import best_subsets, stepwise
lazy from leanfit.api.tables import make_table
lazy from leanfit.api.tuning import tune
lazy from leanfit.api.validation import compare, cross_validate
lazy from leanfit.data.sources import read
lazy from leanfit.reports import report
lazy from leanfit.results.fit import Fit
lazy from leanfit.results.path import Path
lazy from leanfit.storage.saved_model import load

__all__ = [
    "ConvergenceError", "Fit", "InputError", "Path", "adaptive_lasso", "average_models",
    "best_subsets", "compare", "cross_validate", "datasets", "elastic_net", "estimate_effect",
    "fit_glm", "folds", "holdout", "lasso", "load", "loess", "make_table", "ols", "pcr", "pls",
    "read", "report", "ridge", "select_by_knockoffs", "select_stable_terms", "stepwise", "tune",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
