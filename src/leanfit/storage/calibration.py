"""The `prediction` section of a saved model: what intervals and smearing need, without rows."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from leanfit.errors import ConvergenceError, InputError
from leanfit.fitting.calibration import ConformalCalibration, LeastSquaresCalibration
from leanfit.fitting.intervals import IntervalPredictor
from leanfit.fitting.smearing import QuadratureRule
from leanfit.storage.schema import (
    ConformalSection,
    LeastSquaresSection,
    NormalSection,
    QuadratureSection,
)

MAX_NORMAL_COLUMN_COUNT = 500  # the R factor grows with the square of the number of columns


def serialize_calibrations(model: IntervalPredictor, has_conformal: bool) -> dict[str, Any]:
    """Where the model cannot have an entry, the entry is the message that says why."""

    def serialize_conformal() -> dict[str, Any]:
        if not has_conformal:
            raise InputError(
                "The model was saved without conformal intervals. Save it with `intervals=True`."
            )
        calibration = model.get_calibration("conformal")
        assert isinstance(calibration, ConformalCalibration)
        return _check_finite(vars(calibration))

    def serialize_normal() -> dict[str, Any]:
        calibration = model.get_calibration("normal")
        if not isinstance(calibration, LeastSquaresCalibration):
            return {name: getattr(calibration, name) for name in NormalSection.__annotations__}
        if len(calibration.columns) > MAX_NORMAL_COLUMN_COUNT:
            raise InputError(
                f"A saved model has `method='normal'` for up to {MAX_NORMAL_COLUMN_COUNT} columns, "
                f"but this has {len(calibration.columns):,}. Use `method='conformal'`."
            )
        rows = [row[index:] for index, row in enumerate(calibration.r_factor)]
        return _check_finite(vars(calibration)) | {"r_factor": rows}

    def serialize_smearing() -> list[dict[str, Any]]:
        rules = model.smearing_rules if model.inverse_transforms else []
        return [_check_finite(vars(rule)) for rule in rules]

    family = model.encoding.family
    return {
        "weights_column": model.weights_column,
        "has_frequency_weights": model.has_frequency_weights,
        "family_parameters": {name: getattr(family, name) for name in family.parameters},
        "conformal": _serialize_or_explain(serialize_conformal),
        "normal": _serialize_or_explain(serialize_normal),
        "smearing": _serialize_or_explain(serialize_smearing),
    }


def _serialize_or_explain[T](serialize: Callable[[], T]) -> T | str:
    try:
        return serialize()
    except (InputError, ConvergenceError, np.linalg.LinAlgError) as error:
        return str(error)


def _check_finite(fields: dict[str, Any]) -> dict[str, Any]:
    if not all(value is None or np.isfinite(value).all() for value in fields.values()):
        raise InputError("The model's residuals overflow, so it was saved without their summary.")
    return fields


def deserialize_conformal(section: ConformalSection | str) -> ConformalCalibration:
    entries = get_available_entry(section)
    scaled_quantiles = entries["scaled_quantiles"]
    return ConformalCalibration(
        np.array(entries["levels"]),
        np.array(entries["quantiles"]),
        None if scaled_quantiles is None else np.array(scaled_quantiles),
    )


def deserialize_least_squares(section: NormalSection | str) -> LeastSquaresCalibration:
    entries = cast(LeastSquaresSection, get_available_entry(section))
    r_factor = np.zeros((len(entries["columns"]),) * 2)
    for index, row in enumerate(entries["r_factor"]):
        r_factor[index, index:] = row
    return LeastSquaresCalibration(
        sigma=np.array(entries["sigma"]),
        residual_df=entries["residual_df"],
        default_weight=entries["default_weight"],
        columns=np.array(entries["columns"], np.intp),
        center=np.array(entries["center"]),
        r_factor=r_factor,
        center_variance=entries["center_variance"],
    )


def deserialize_smearing(section: list[QuadratureSection] | str) -> list[QuadratureRule]:
    return [
        QuadratureRule(np.array(rule["nodes"]), np.array(rule["weights"]))
        for rule in get_available_entry(section)
    ]


def get_available_entry[T](entry: T | str) -> T:
    if isinstance(entry, str):
        raise InputError(entry)
    return entry
