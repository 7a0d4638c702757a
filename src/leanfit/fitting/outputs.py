"""Labels for coefficients that may have a last axis of outputs: classes or responses."""

from collections.abc import Sequence

import pandas as pd

from leanfit.data.design import Design
from leanfit.errors import InputError, format_list
from leanfit.runtime.arrays import Array


def label_coefficients(
    values: Array, names: Sequence[str], output_names: Sequence[str]
) -> pd.Series | pd.DataFrame:
    if not output_names:
        return pd.Series(values, list(names), name="coef")
    return pd.DataFrame(values, list(names), list(output_names))


def flatten_names(names: Sequence[str], output_names: Sequence[str]) -> list[str]:
    """Such as "setosa: Intercept", for each output in turn."""
    if not output_names:
        return list(names)
    return [f"{output}: {name}" for output in output_names for name in names]


def flatten_outputs(values: Array) -> Array:
    """From (models, columns[, outputs]) to models by `flatten_names`."""
    return values.swapaxes(1, -1).reshape(len(values), -1)


def get_estimated_outputs(design: Design) -> tuple[str, ...]:
    """The outputs that have unpenalized coefficients: all but a reference class."""
    return design.encoding.output_names[int(design.family.has_reference_output) :]


def check_single_output(design: Design, method_name: str) -> None:
    if names := design.encoding.output_names:
        noun = "classes" if design.family.is_categorical else "responses"
        raise InputError(
            f"{method_name[0].upper()}{method_name[1:]} cannot take several outputs, and this "
            f"model has {len(names):,} {noun}: {format_list(names, 5)}. Use ridge, lasso, "
            "elastic_net, adaptive_lasso or fit_glm."
        )
