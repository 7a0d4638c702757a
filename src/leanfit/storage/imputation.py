"""The saved fill values and level frequencies, with which new rows are completed."""

from typing import Any

import numpy as np

from leanfit.data.encoding import Encoding
from leanfit.data.imputation import Imputation
from leanfit.data.levels import FittedLevels
from leanfit.storage.schema import CompletionSection


def serialize_completion(encoding: Encoding) -> dict[str, Any]:
    levels = {label: vars(fitted) for label, fitted in encoding.fitted_levels.items()}
    if (imputation := encoding.imputation) is None:
        return {"levels": levels, "imputation": None}
    section = {
        "indicators": list(imputation.indicators.items()),
        "fill_values": dict(imputation.fill_values),
    }
    return {"levels": levels, "imputation": section}


def deserialize_levels(section: CompletionSection) -> dict[str, FittedLevels]:
    return {
        label: FittedLevels(
            tuple(entry["names"]), np.array(entry["proportions"], float), tuple(entry["pooled"])
        )
        for label, entry in section["levels"].items()
    }


def deserialize_imputation(section: CompletionSection) -> Imputation | None:
    if (entry := section["imputation"]) is None:
        return None
    fill_values = {label: np.array(values, float) for label, values in entry["fill_values"].items()}
    return Imputation(indicators=dict(entry["indicators"]), fill_values=fill_values)
