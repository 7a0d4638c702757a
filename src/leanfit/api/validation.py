"""Cross-validating and comparing models."""

from collections.abc import Mapping
from typing import Any

lazy from numpy.typing import ArrayLike

from leanfit.api.keywords import public_function
from leanfit.data.types import (
    CovarianceType,
    CVArgument,
    EstimatorLike,
    Features,
    LabeledData,
    RowValues,
    WeightType,
)
from leanfit.errors import InputError
lazy from leanfit.data.building import build_design
lazy from leanfit.data.folds import Folds, as_folds
lazy from leanfit.data.frames import as_frame, is_table
lazy from leanfit.data.options import DEFAULT_OPTIONS
lazy from leanfit.families.scorers import make_scorer
lazy from leanfit.fitting.model import Model
lazy from leanfit.fitting.spec import FitSpec
lazy from leanfit.methods.least_squares import LeastSquares
lazy from leanfit.results.least_squares import LeastSquaresFit
lazy from leanfit.results.path import Path
lazy from leanfit.runtime.threads import execution_context
lazy from leanfit.validation.comparison import Comparison, add_test_scores, compare_models
lazy from leanfit.validation.cross_validation import CrossValidation, evaluate_model
lazy from leanfit.validation.estimator import fit_estimator

type ModelArgument = str | Model | EstimatorLike


@public_function
def cross_validate(
    model: ModelArgument,
    data: LabeledData | Features | None = None,
    cv: CVArgument = 10,
    *,
    y: ArrayLike | None = None,
    formula: str | None = None,
    weights: RowValues = None,
    impute: bool | None = None,
    min_level_count: int | None = None,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType | None = None,
    covariance: CovarianceType | None = None,
    loss: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Estimate how well a model predicts new rows, repeating every step of it in each fold.

    Parameters
    ----------
    model : str, Fit, smoother or scikit-learn estimator
        A formula means least squares.
    data : table, X or (X, y), optional
        The rows to validate on. Without it, a Fit or a smoother uses its own.
    formula : str, optional
        The columns that a scikit-learn estimator takes from a table.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> hitters = lf.datasets.load("hitters")
    >>> round(lf.cross_validate("Salary ~ Hits + CRBI", hitters, cv="loo").r2, 1)
    0.4
    """
    arguments, folds = locals(), as_folds(cv, seed)
    with execution_context(n_jobs, progress):
        fitted = _as_model(model, data if y is None else (data, y), folds, arguments)
        design = fitted.design
        scorer = make_scorer(loss, design.family)
        return evaluate_model(fitted, folds, design.draw_repeats(folds), scorer, design.weights)


@public_function
def compare(
    models: Mapping[str, ModelArgument],
    data: LabeledData | Features | None = None,
    cv: CVArgument = 10,
    *,
    y: ArrayLike | None = None,
    formula: str | None = None,
    test: LabeledData | None = None,
    weights: RowValues = None,
    impute: bool | None = None,
    min_level_count: int | None = None,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType | None = None,
    covariance: CovarianceType | None = None,
    loss: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Cross-validate models on the same folds of the rows that are complete for them all.

    Parameters
    ----------
    models : mapping from str to model
        Formulas, Fits, smoothers or scikit-learn estimators, which must share their response.
    data : table, X or (X, y), optional
        The rows to validate on. Without it, a Fit or a smoother uses its own.
    formula : str, optional
        The columns that a scikit-learn estimator takes from a table.
    test : table or (X, y), optional
        Held-out rows, on which each model is scored too, as `test_error` and `test_r2`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> models = {"linear": "prestige ~ income", "log": "prestige ~ log(income)"}
    >>> lf.compare(models, lf.datasets.load("prestige")).best
    'log'
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("compare needs a mapping from names to models.")
    arguments, folds = locals(), as_folds(cv, seed)
    rows = (data, y) if y is not None else as_frame(data) if is_table(data) else data
    with execution_context(n_jobs, progress):
        fitted = {name: _as_model(model, rows, folds, arguments) for name, model in models.items()}
        comparison = compare_models(fitted, folds, loss)
        return comparison if test is None else add_test_scores(comparison, test)


def _as_model(model: ModelArgument, data: Any, folds: Folds, arguments: Mapping[str, Any]) -> Model:
    """The model fitted to all of `data`, a table or a pair (X, y), or else to its own rows.

    `arguments` are the public function's; they override the options that a model has.
    """
    weights = arguments["weights"]
    if isinstance(model, Path):
        raise InputError("A Path holds many models; pick one with select() first.")
    if isinstance(model, Model) and data is None and weights is None:
        model.design.require_rows()
        model.design.check_unchanged()
        options = model.design.source.options.with_arguments(arguments)
        return model.refit_with_options(folds.add_implied_options(options))
    if data is None:
        raise InputError("Pass the data: a table, or a pair (X, y).")
    if isinstance(model, Model):
        model, design = model.prepare_refit(data, None, arguments, folds)
        return model.refit_on_design(design)
    shared: dict[str, Any] = {
        "weights": weights,
        "options": folds.add_implied_options(DEFAULT_OPTIONS.with_arguments(arguments)),
        "label_columns": folds.columns,
    }
    if isinstance(model, str):
        design = build_design(model, data, **shared)
        spec = FitSpec(LeastSquares(), make_scorer(None, design.family))
        return LeastSquaresFit(Path.solve(design, spec), 0, spec)
    if not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise InputError(
            "A model is a formula, a Fit with its training rows, a smoother or a scikit-learn "
            f"estimator, not {type(model).__name__}."
        )
    return fit_estimator(model, data, arguments["formula"], **shared)
