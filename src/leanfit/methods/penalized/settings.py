"""The user's penalty settings, and the Penalty that they define on a sample."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfit.data.column_groups import ColumnGroups, make_column_groups
from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.families import GAUSSIAN, Family
from leanfit.penalties import ElasticNetPenalty, Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.sample import Sample


@dataclass(frozen=True, eq=False, kw_only=True)
class PenaltySettings:
    alpha: tuple[float, ...]
    lam_scale: str = "glmnet"
    standardize: bool = True
    penalty_factor: Any = None
    lower: Any = None
    upper: Any = None
    family: Family = GAUSSIAN
    group_outputs: bool = True
    by_term: bool = False
    column_groups: Any = None
    # A Penalty class, or a `functools.partial` of one that sets its hyperparameters.
    penalty_type: Callable[..., Penalty] = ElasticNetPenalty

    @property
    def selects_columns(self) -> bool:
        """Ridge sets no coefficient to 0, except at a bound."""
        return any(self.alpha) or self.lower is not None or self.upper is not None

    def get_column_groups(self, layout: Layout) -> ColumnGroups | None:
        """None if every column is penalized alone, as without `by=` and `column_groups=`."""
        groups = make_column_groups(layout, self.by_term, self.column_groups)
        if groups is None or self.penalty_type is not ElasticNetPenalty:
            return groups
        return groups if np.bincount(groups.indices).max(initial=0) > 1 else None

    def is_elastic_net(self, layout: Layout) -> bool:
        """Whether the penalty is the elastic net on single columns."""
        return self.penalty_type is ElasticNetPenalty and not self.get_column_groups(layout)

    def get_penalty_factors(self, layout: Layout) -> Array:
        factors = _expand_to_columns("penalty_factor", self.penalty_factor, layout, 1.0)
        if self.penalty_factor is None:
            return factors
        if (factors < 0).any():
            raise InputError("`penalty_factor=` cannot be negative.")
        if groups := self.get_column_groups(layout):
            groups.check_factors(factors)
        finite = factors[np.isfinite(factors)]
        return factors / finite.mean() if finite.any() else factors

    def _compute_scales(self, sd: Array, rms: Array) -> Array:
        # Without an intercept a constant column is usable, and its RMS replaces its sd.
        scales = (sd if sd is rms else np.where(sd, sd, rms))[..., :-1]
        return scales if self.standardize else np.ones_like(scales)

    def compute_lam_units(self, weight: Any, sd: Array, rms: Array) -> tuple[Array, Array]:
        """The weights of λ|β| and of λβ²/2 in original units. Samples may be stacked."""
        return self._compute_lam_units(weight, self._compute_scales(sd, rms), rms[..., -1:])

    def _compute_lam_units(
        self, weight: Any, scales: Array, response_rms: Array
    ) -> tuple[Array, Array]:
        if self.lam_scale == "rss":
            return scales / (2 * weight), scales**2 / weight
        if self.lam_scale == "glmnet" and self.family.is_least_squares:
            return scales, scales**2 / np.where(response_rms, response_rms, 1.0)
        return scales, scales**2

    def _get_bounds(self, layout: Layout) -> tuple[Array | float, Array | float]:
        if self.lower is None and self.upper is None:
            return -np.inf, np.inf
        lower = _expand_to_columns("lower", self.lower, layout, -np.inf)
        upper = _expand_to_columns("upper", self.upper, layout, np.inf)
        if (lower > 0).any() or (upper < 0).any():
            raise InputError("The bounds must allow zero: `lower=` at most 0, `upper=` at least 0.")
        return lower, upper

    def make_penalty(
        self,
        sample: Sample | FoldStack,
        layout: Layout,
        alpha: float | None = None,
        factors: Array | None = None,
    ) -> Penalty:
        """By default, for the first alpha and the factors given."""
        alpha = self.alpha[0] if alpha is None else alpha
        factors = self.get_penalty_factors(layout) if factors is None else factors
        lower, upper = self._get_bounds(layout)
        if self.family.is_least_squares and isinstance(sample, Sample):
            sample.precompute_moments()
        is_excluded = np.isinf(factors) | (sample.rms[..., :-1] == 0)
        factors, lower, upper = (np.where(is_excluded, 0.0, x) for x in (factors, lower, upper))
        scales = self._compute_scales(sample.sd, sample.rms)
        # With several responses, glmnet does not divide the l2 term by the sd of y.
        response_rms = np.ones(1) if sample.output_shape else sample.rms[..., -1:]
        l1, l2 = self._compute_lam_units(sample.total_weight, scales, response_rms)
        l1, l2 = alpha * factors * l1, (1 - alpha) * factors * l2
        groups = self.get_column_groups(layout)
        return self.penalty_type(
            *(l1, l2, lower, upper, scales),
            group_outputs=self.group_outputs,
            groups=groups and groups.indices,
            whitens_groups=self.standardize,
        )

    def compute_loo_penalty_ratios(self, sample: Sample) -> Array:
        """For each row, the factor by which its removal changes the l2 term of the RSS."""
        weights, y = sample.data.weights, sample.data.y - sample.center[-1]
        remaining_weight = sample.total_weight - weights
        removed_squares = (
            weights * y**2 * (sample.total_weight / remaining_weight if sample.intercept else 1)
        )
        remaining_squares = sample.total_weight * sample.rms[-1] ** 2 - removed_squares
        sd_y = np.sqrt(
            np.where(remaining_squares > 1e-6 * removed_squares, remaining_squares, np.nan)
            / remaining_weight
        )
        sds = np.column_stack([np.sqrt(sample.total_weight / remaining_weight), sd_y])
        after = (
            remaining_weight
            * self.compute_lam_units(remaining_weight[:, None], sds, sds)[1][:, 0]
            * np.sign(sd_y)
        )
        unit = np.array([1, sample.rms[-1]])
        return np.asarray(
            after
            / (sample.total_weight * self.compute_lam_units(sample.total_weight, unit, unit)[1][0])
        )


def _expand_to_columns(argument: str, given: Any, layout: Layout, default: float) -> Array:
    """From a number, a sequence, or a mapping from the names of terms or columns."""
    values = np.full(len(layout.columns), default)
    if given is None:
        return values
    try:
        if isinstance(given, Mapping):
            for name, value in given.items():
                values[layout.find_columns(argument, name)] = value
        elif np.ndim(given) and np.shape(given) != values.shape:
            raise InputError(
                f"{argument} has {len(given)} values, but the design has {len(values)} columns."
            )
        else:
            values[:] = given
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument} must hold numbers: {error}.") from error
    if np.isnan(values).any():
        raise InputError(f"{argument} has a missing value.")
    return values
