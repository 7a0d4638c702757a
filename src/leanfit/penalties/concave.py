"""MCP and SCAD, whose slope falls linearly from λ l1 to zero, beginning at a knot.

The functions take the penalty at one λ, and serve the kernels too.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leanfit.penalties.base import Penalty, subtract_l1_subgradient
from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import subroutine


@subroutine
def compute_slope_decrease[T: (float, Array)](norm: T, l1: T, knot: T, decay: T) -> T:
    """`l1` minus the slope at `norm`, which falls at the rate `decay`."""
    slope_decrease: T = np.minimum(decay * np.maximum(norm - knot, 0.0), l1)
    return slope_decrease


@subroutine
def compute_value_decrease[T: (float, Array)](norm: T, l1: T, knot: T, decay: T) -> T:
    """The integral of `compute_slope_decrease` from 0 to `norm`."""
    decrease = compute_slope_decrease(norm, l1, knot, decay)
    value_decrease: T = decrease * (norm - knot - decrease / (2 * decay + 1e-300))
    return value_decrease


@subroutine
def shrink_norm(
    target: float, curvature: float, start: float, l1: float, knot: float, decay: float
) -> float:
    """The local minimizer t ≥ 0 of curvature t² / 2 - target t + P(t), downhill from `start`."""
    inner, outer = max(target - l1, 0.0) / curvature, target / curvature
    has_inner, has_outer = inner <= knot or decay == 0, decay * (outer - knot) >= l1
    if has_inner and has_outer:
        slope = l1 - compute_slope_decrease(start, l1, knot, decay)
        is_flat = slope == 0
        has_inner = not is_flat and (start <= knot or curvature * start + slope >= target)
    if has_inner:
        return inner
    return outer if has_outer else (target - l1 - decay * knot) / (curvature - decay)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConcavePenalty(Penalty):
    """In the units of `scale * β`, the slope is zero from `concavity` times its initial value."""

    concavity: float = 3.0

    default_concavity: ClassVar[float]
    knot_ratio: ClassVar[float]  # the knot, over the initial slope

    @property
    def acts_on_norms(self) -> bool:
        return True

    @property
    def decay(self) -> float:
        """The rate at which the slope falls, in the units of `scale * β`."""
        return 1 / (self.concavity - self.knot_ratio)

    def compute_shape(self, lam: float) -> tuple[Array, Array, Array]:
        """Each column's initial slope, knot and decay rate, in the units of β."""
        squares = np.where(self.l1 > 0, self.scale, 1.0) ** 2
        l1 = lam * self.l1
        return l1, self.knot_ratio * l1 / squares, self.decay * squares * (l1 > 0)

    def compute_value(self, coefs: Array, lam: float) -> float:
        l1, knots, decays = self.compute_shape(lam)
        decreases = compute_value_decrease(np.abs(coefs), l1, knots, decays)
        return float(l1 @ np.abs(coefs) - decreases.sum() + lam * self.l2 @ coefs**2 / 2)

    def apply_prox(self, values: Array, lam: float, step: float) -> Array:
        shrink = np.vectorize(shrink_norm, otypes=[float])
        sizes, curvatures = np.abs(values), 1 / step + lam * self.l2
        return np.copysign(
            shrink(sizes / step, curvatures, sizes, *self.compute_shape(lam)), values
        )

    def compute_kkt_violations(self, neg_gradient: Array, coefs: Array, lam: float) -> Array:
        l1, knots, decays = self.compute_shape(lam)
        slopes = l1 - compute_slope_decrease(np.abs(coefs), l1, knots, decays)
        return subtract_l1_subgradient(neg_gradient - lam * self.l2 * coefs, coefs, slopes)

    def compute_hessian(self, coefs: Array, lam: float, columns: Array) -> Array:
        l1, knots, decays = (part[columns] for part in self.compute_shape(lam))
        decreases = compute_slope_decrease(np.abs(coefs), l1, knots, decays)
        return np.asarray(lam * self.l2[columns] - decays * ((decreases > 0) & (decreases < l1)))


class MinimaxConcavePenalty(ConcavePenalty):
    name = "mcp"
    default_concavity = 3.0
    knot_ratio = 0.0


class ScadPenalty(ConcavePenalty):
    name = "scad"
    default_concavity = 3.7
    knot_ratio = 1.0
