"""The interface between a penalty and the solvers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from leanfit.runtime.arrays import Array

L1, L2, LOWER_BOUND, UPPER_BOUND = range(4)  # the rows of a penalty table


@dataclass(frozen=True, eq=False)
class Penalty(ABC):
    """P(β; λ) in the objective deviance / (2 × total weight) + P(β; λ), subject to bounds.

    Every array field has one entry for each column; a hyperparameter is a further field. A column
    with `l1 == l2 == 0` is unpenalized, P is zero at λ = 0, and `lower == upper == 0` excludes a
    column. The solver enforces the bounds by clipping, so the abstract methods ignore them.
    """

    l1: Array  # the weight of the sparsity term: its slope at zero, per unit of λ
    l2: Array  # the weight of λ β² / 2
    lower: Array  # at most 0
    upper: Array  # at least 0
    scale: Array | float = 1.0  # `scale * β` is in the units that `standardize=` selects
    # Whether the l1 term is on the norm of a column's coefficients, if it has several outputs.
    group_outputs: bool = field(default=True, kw_only=True)
    # Each column's group, as an integer. The l1 and l2 terms then act on each group's norm, with
    # the weights √rank l1 / scale and √rank l2 / scale², which must be constant within a group.
    groups: Array | None = field(default=None, kw_only=True)
    whitens_groups: bool = field(default=True, kw_only=True)  # the norm ‖X b‖ / √n, not ‖b‖

    name: ClassVar[str]

    @property
    def acts_on_norms(self) -> bool:
        """Whether the solver for groups applies, which reads the fields and not the methods."""
        return self.groups is not None

    @abstractmethod
    def compute_value(self, coefs: Array, lam: float) -> float:
        """P(coefs; lam)."""

    @abstractmethod
    def apply_prox(self, values: Array, lam: float, step: float) -> Array:
        """The β that minimizes ‖β - values‖² / (2 step) + P(β; lam)."""

    @abstractmethod
    def compute_kkt_violations(self, neg_gradient: Array, coefs: Array, lam: float) -> Array:
        """`neg_gradient` of the loss minus the nearest subgradient of P; zero at a solution."""

    @abstractmethod
    def compute_hessian(self, coefs: Array, lam: float, columns: Array) -> Array:
        """The Hessian of P in the nonzero `coefs` of `columns`: a matrix, or only its diagonal.

        It determines the degrees of freedom, and the solver's Newton steps.
        """

    def compute_lam_max(self, neg_gradient: Array) -> float:
        """The smallest λ at which zero is optimal for every column with an l1 weight."""
        return float(compute_entry_lams(neg_gradient, self.to_table()).max(initial=0.0))

    def rescale(self, factors: Array) -> Self:
        """The same penalty as a function of `factors * β`."""
        return replace(
            self,
            l1=self.l1 / factors,
            l2=self.l2 / factors / factors,
            lower=self.lower * factors,
            upper=self.upper * factors,
            scale=self.scale / factors,
        )

    def select_columns(self, columns: Array) -> Self:
        """The penalty on `columns`, with all other coefficients fixed at zero."""
        fields = vars(self).items()
        arrays: dict[str, Any] = {k: v[columns] for k, v in fields if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def to_table(self) -> Array:
        """The penalty table that the kernels take, of shape (4, columns)."""
        return np.array([self.l1, self.l2, self.lower, self.upper])


def compute_entry_lams(neg_gradients: Array, penalty_table: Array) -> Array:
    """The λ below which each coefficient becomes nonzero; 0 without an l1 term."""
    upward = neg_gradients * (penalty_table[UPPER_BOUND] > 0)
    downward = -neg_gradients * (penalty_table[LOWER_BOUND] < 0)
    l1 = np.where(penalty_table[L1] > 0, penalty_table[L1], np.inf)
    entry_lams: Array = np.maximum(upward, downward) / l1
    return entry_lams


def soft_threshold(values: Array, thresholds: Array) -> Array:
    shrunk: Array = values - np.clip(values, -thresholds, thresholds)
    return shrunk


def subtract_l1_subgradient(neg_gradient: Array, coefs: Array, thresholds: Array) -> Array:
    """`neg_gradient` minus the nearest subgradient of Σ thresholds |β| at `coefs`."""
    at_zero = soft_threshold(neg_gradient, thresholds)
    return np.where(coefs == 0, at_zero, neg_gradient - thresholds * np.sign(coefs))
