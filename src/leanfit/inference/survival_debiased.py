"""Debiased estimates in a Cox model with too many columns to be fitted, by double selection.

Each column is fitted without a penalty, beside the columns of a pilot lasso and those that predict
it within risk sets. Its coefficient is then biased only by columns that are weak in both.
"""

import math
from functools import cached_property

import numpy as np

from leanfit.data.design import Design
from leanfit.fitting.survival import compute_risk_moments
from leanfit.inference.estimates import (
    ErrorModel,
    Estimates,
    describe_undetermined,
    estimate_coefficients,
)
from leanfit.inference.submodel import fit_submodel
from leanfit.inference.units import BLOCK_SIZE
from leanfit.penalties import ElasticNetPenalty
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.dispatch import solve_penalized_path

_PENALTY_RATIOS = np.array([2.0, 1.5, 1.2, 1.0, 0.85])  # to the largest null score
_EVENTS_PER_CONTROL = 8  # for the pilot, and again for each nodewise regression


def estimate_debiased_cox(design: Design, columns: Array, errors: ErrorModel) -> Estimates:
    """The coefficients of `columns` in the full model."""
    selector = _ControlSelector(design)

    def estimate_column(column: int) -> Estimates:
        submodel = fit_submodel(design, np.union1d(selector.select_controls(column), [column]))
        return estimate_coefficients(submodel, np.array([column]), errors, submodel.is_separated)

    parts = parallel_map(estimate_column, columns.tolist(), label="Debiasing")
    values, se, df = np.hstack([np.empty((3, 0)), *([e.values, e.se, e.df] for e in parts)])
    names = [design.layout.columns[j] for j in columns]
    description = parts[0].description if parts else errors.estimator.name
    notes = describe_undetermined(design, names, se)
    return Estimates(names, values, se, df, None, description, None, notes)


def solve_pilot_lasso(design: Design) -> Coefficients:
    """A lasso whose penalty just dominates the noise in the scores, and that has few columns."""
    sample, event_count = design.sample, _count_effective_events(design)
    bound = np.full(sample.p, np.inf)
    penalty = ElasticNetPenalty(sample.rms[:-1], np.zeros(sample.p), -bound, bound)
    score_sd = sample.mean[-1] / math.sqrt(event_count)  # of a standardized column
    lams = _PENALTY_RATIOS * _compute_threshold(design) * score_sd
    path = solve_penalized_path(sample, design.family, penalty, lams).coefs
    is_small = path.is_nonzero.sum(axis=1) <= max(event_count / _EVENTS_PER_CONTROL, 1)
    return path.take([int(np.flatnonzero(is_small).max(initial=0))]).drop_zero_columns()


def _count_effective_events(design: Design) -> float:
    """Kish's effective sample size of the events."""
    weights = design.weights * design.family.summarize_response(design.y)
    counts = 1 if design.frequencies is None else design.frequencies
    return float(weights.sum() ** 2 / (weights**2 / counts).sum())


def _compute_threshold(design: Design) -> float:
    """The size that the largest z statistic of columns with no effect rarely exceeds."""
    return math.sqrt(2 * math.log(max(design.sample.p, 10)))


class _ControlSelector:
    def __init__(self, design: Design) -> None:
        self.design, sample, pilot = design, design.sample, solve_pilot_lasso(design)
        self.event_count, self.threshold = (
            _count_effective_events(design),
            _compute_threshold(design),
        )
        self.max_size = max(int(self.event_count / _EVENTS_PER_CONTROL), 1)
        self.support: list[int] = pilot.support.tolist()
        self.moments = compute_risk_moments(design, sample.compute_linear_predictor(pilot)[:, 0])
        self._information_columns: dict[int, Array] = {}

    @cached_property
    def _diagonal(self) -> Array:
        sample, parts = self.design.sample, []
        width = max(BLOCK_SIZE // sample.n, 1)
        for start in range(0, sample.p, width):
            block = sample.get_centered_block(np.arange(start, min(start + width, sample.p))).T
            parts.append(np.einsum("ij,ij->i", block, self.moments.multiply_hessian(block)))
        return np.asarray(np.concatenate(parts) * (sample.rms[:-1] > 0))

    def _compute_information_column(self, column: int) -> Array:
        if (cached := self._information_columns.get(column)) is not None:
            return cached
        sample = self.design.sample
        product = self.moments.multiply_hessian(sample.get_centered_block(np.array([column])).T)[0]
        values: Array = product @ self.design.X - product.sum() * sample.center[:-1]
        if column in self.support:
            self._information_columns[column] = values
        return values

    def select_controls(self, target: int) -> Array:
        """The pilot's columns, and then forward selection by a pivoted Cholesky factorization."""
        cross, variances = self._compute_information_column(target), self._diagonal
        floors, factor, controls = 1e-8 * variances, np.empty((0, len(cross))), list[int]()
        forced = [column for column in self.support if column != target]
        for step in range(len(forced) + self.max_size):
            is_candidate = variances > floors
            if not is_candidate[target]:
                break
            is_candidate[target] = False
            gains = np.divide(cross**2, variances, np.zeros(len(cross)), where=is_candidate)
            column = forced[step] if step < len(forced) else int(gains.argmax())
            remainder = max(variances[target] - gains[column], floors[target])
            squared_t = gains[column] / remainder * (self.event_count - step)
            if step >= len(forced) and squared_t <= self.threshold**2:
                break
            if is_candidate[column]:
                row = self._compute_information_column(column) - factor[:, column] @ factor
                row /= math.sqrt(variances[column])
                cross, variances = cross - row * row[target], variances - row**2
                factor = np.vstack([factor, row])
                controls.append(column)
        return np.array(controls, np.intp)
