"""The baseline hazard of a Cox model, and the survival curves that follow from it."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from leanfit.data.design import Design
from leanfit.data.frames import as_frame, is_table
from leanfit.data.levels import restore_spellings
from leanfit.data.read_options import apply_read_options
from leanfit.data.sources import check_not_dask
from leanfit.data.survival import evaluate_strata
from leanfit.data.types import Features, UnseenPolicy
from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.families.cox import Cox
from leanfit.families.survival_response import STOP, STRATUM
from leanfit.fitting.predictor import Predictor
from leanfit.runtime.arrays import Array, check_memory
from leanfit.solvers.coefficients import Coefficients
lazy from leanfit.families.partial_likelihood import RiskMoments


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """One stratum's cumulative hazard where the linear predictor is 0, from each event time on."""

    times: Array
    log_hazards: Array

    def compute_survival(self, eta: Array, times: Array) -> Array:
        log_hazards = np.append(-np.inf, self.log_hazards)[self.times.searchsorted(times, "right")]
        return np.asarray(np.exp(-np.exp(np.minimum(np.add.outer(eta, log_hazards), 700))))


def require_cox(family: Family, subject: str) -> Cox:
    if not isinstance(family, Cox):
        raise InputError(f"{subject} needs `family='cox'`, but this model is {family.name}.")
    return family


def compute_risk_moments(design: Design, eta: Array) -> RiskMoments:
    family = require_cox(design.family, "A sum over risk sets")
    return family.make_likelihood(design.y, design.weights).expand(eta)


def center_coefficients(design: Design, coefs: Coefficients) -> Coefficients:
    """Without an intercept, predictions are relative to the mean row, so exp(eta) stays finite."""
    if design.family.has_intercept:
        return coefs
    intercepts = -coefs.slopes @ design.sample.mean[coefs.support]
    return Coefficients(intercepts, coefs.slopes, coefs.support)


def estimate_baseline_hazards(design: Design, eta: Array) -> dict[str, BaselineHazard]:
    """By the name of each stratum that has rows; without strata, the name is empty."""
    names = require_cox(design.family, "The baseline hazard").strata or ("",)
    moments = compute_risk_moments(design, eta)
    groups, increments = design.y[moments.operator.sets.group_rows], moments.compute_log_hazards()
    bounds = groups[:, STRATUM].searchsorted(np.arange(len(names) + 1))
    hazards = {}
    for code in np.unique(design.y[:, STRATUM]).astype(int):
        part = slice(bounds[code], bounds[code + 1])
        log_hazards = np.logaddexp.accumulate(increments[part])
        hazards[names[code]] = BaselineHazard(groups[part, STOP], log_hazards)
    return hazards


class SurvivalPredictor(Predictor):
    """A single model, which predicts survival curves if its family is Cox's."""

    @property
    @abstractmethod
    def baseline_hazards(self) -> dict[str, BaselineHazard]: ...

    def predict_survival(
        self,
        new: Features,
        times: ArrayLike,
        offset: ArrayLike | None = None,
        *,
        unseen: UnseenPolicy | None = None,
    ) -> Array:
        """Predict the probability that each row of `new` has no event up to each of `times`.

        Parameters
        ----------
        new : table, matrix or path
            The rows to predict, with the columns of any strata().
        times : float or sequence of float
            Nonnegative, in any order. A curve is constant after its stratum's last event.
        offset : array-like, optional
            One value for each row, if the model was fitted with an array as its offset.
        unseen : {"error", "average", "nan"}, optional
            As in `predict`. A new stratum has no baseline hazard, so it is an error unless "nan".

        Returns
        -------
        ndarray of shape (rows, times)
            NaN for a row with a missing value that is not imputed.

        Examples
        --------
        >>> lung = lf.datasets.load("lung")
        >>> fit = lf.fit_glm("Surv(time, status) ~ age + sex", lung, family="cox")
        >>> fit.predict_survival(lung.head(3), [180, 365]).shape
        (3, 2)
        """
        require_cox(self.encoding.family, "predict_survival")
        check_not_dask(new)
        new = apply_read_options(new, self.read_options, self.encoding)
        new = as_frame(new) if is_table(new) else new
        grid, rows = _check_times(times), self.predict_rows(new, offset, unseen)
        check_memory("The survival curves", 3, rows.input_row_count, len(grid))
        codes = np.zeros(len(rows.eta), int)
        if self.encoding.formula.strata:
            codes = self._find_strata(new, unseen)[rows.variables.positions]
        hazards, order = list(self.baseline_hazards.values()), np.argsort(codes)
        bounds = codes[order].searchsorted(np.arange(len(hazards) + 1))
        survival = np.full((len(codes), len(grid)), np.nan)
        for code in np.flatnonzero(np.diff(bounds)):
            members = order[bounds[code] : bounds[code + 1]]
            survival[members] = hazards[code].compute_survival(rows.eta[members], grid)
        return rows.expand_to_input_rows(survival)

    def _find_strata(self, new: Features, unseen: UnseenPolicy | None) -> Array:
        """Each input row's index in `baseline_hazards`; -1 if it has none."""
        encoding, formula = self.prediction_encoding, self.encoding.formula
        variables = encoding.extract_variables(new, formula.strata)
        names = tuple(self.baseline_hazards)
        strata = restore_spellings(evaluate_strata(formula, variables, encoding.state), names)
        if unseen == "nan":
            return strata.recode(names, unknown_code=-1)
        with variables.translate_cell_errors():
            return strata.with_levels(names).codes


def _check_times(times: ArrayLike) -> Array:
    try:
        grid = np.atleast_1d(np.asarray(times, float))
    except TypeError, ValueError:
        grid = np.empty(0)
    if grid.ndim > 1 or not len(grid) or not (grid >= 0).all():
        raise InputError("`times=` must be a nonnegative number, or a sequence of them.")
    return grid
