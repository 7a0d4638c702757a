"""scikit-learn estimators that tune themselves.

Each has the keywords of the function that it wraps, and `select`, the rule that picks a model. With
`cv=None`, cross-validation uses 10 folds, or fewer if there are few rows, groups or times. After
`fit`, `fit_` is the leanfit Fit, and `coef_` and `intercept_` are its coefficients.
"""

from leanfit.errors import import_optional
lazy from leanfit.estimators.classifier import LogisticClassifier
lazy from leanfit.estimators.regressors import (
    AdaptiveLassoRegressor,
    BestSubsetsRegressor,
    ElasticNetRegressor,
    LassoRegressor,
    PCRRegressor,
    PLSRegressor,
    RidgeRegressor,
    StepwiseRegressor,
)

import_optional("sklearn", "sklearn")

__all__ = [
    "AdaptiveLassoRegressor",
    "BestSubsetsRegressor",
    "ElasticNetRegressor",
    "LassoRegressor",
    "LogisticClassifier",
    "PCRRegressor",
    "PLSRegressor",
    "RidgeRegressor",
    "StepwiseRegressor",
]
