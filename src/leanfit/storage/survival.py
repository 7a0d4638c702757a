"""The `survival` section of a saved model: the baseline hazards and the response's coding."""

from dataclasses import replace
from typing import Any

import numpy as np

from leanfit.data.encoding import Encoding
from leanfit.families.cox import Cox
from leanfit.fitting.model import Model
from leanfit.fitting.survival import BaselineHazard, SurvivalPredictor
from leanfit.storage.schema import SurvivalSection


def serialize_survival(model: Model) -> dict[str, Any] | None:
    if not isinstance(family := model.encoding.family, Cox):
        return None
    assert isinstance(model, SurvivalPredictor)
    origin = np.zeros((1, len(model.encoding.layout.columns)))
    return {
        "ties": family.ties,
        "event_code": family.event_code,
        "strata": model.encoding.formula.strata,
        "eta_at_origin": model.compute_linear_predictor(origin)[0],
        "hazards": {name: vars(hazard) for name, hazard in model.baseline_hazards.items()},
    }


def restore_survival_encoding(encoding: Encoding, section: SurvivalSection | None) -> Encoding:
    if (section is not None) != encoding.family.is_survival:
        raise ValueError("the section 'survival' must be present if and only if the family is cox")
    if section is None:
        return encoding
    formula = replace(encoding.formula, strata=tuple(section["strata"]))
    names = tuple(section["hazards"]) if formula.strata else ()
    family = Cox(event_code=section["event_code"], strata=names).with_ties(section["ties"])
    return replace(encoding, formula=formula, family=family)


def deserialize_hazards(section: SurvivalSection | None) -> dict[str, BaselineHazard]:
    if section is None:
        return {}
    return {
        name: BaselineHazard(np.array(entry["times"], float), np.array(entry["log_hazards"], float))
        for name, entry in section["hazards"].items()
    }
