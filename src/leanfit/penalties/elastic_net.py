"""The elastic net, of which the lasso and ridge are special cases."""

from typing import final

import numpy as np

from leanfit.penalties.base import Penalty, soft_threshold, subtract_l1_subgradient
from leanfit.runtime.arrays import Array


@final  # the specialized solvers read only its table, so they would ignore an override
class ElasticNetPenalty(Penalty):
    """λ Σ (l1 |β| + l2 β² / 2)."""

    name = "elastic_net"

    def compute_value(self, coefs: Array, lam: float) -> float:
        return float(lam * (self.l1 @ np.abs(coefs) + self.l2 @ coefs**2 / 2))

    def apply_prox(self, values: Array, lam: float, step: float) -> Array:
        return soft_threshold(values, step * lam * self.l1) / (1 + step * lam * self.l2)

    def compute_kkt_violations(self, neg_gradient: Array, coefs: Array, lam: float) -> Array:
        return subtract_l1_subgradient(neg_gradient - lam * self.l2 * coefs, coefs, lam * self.l1)

    def compute_hessian(self, coefs: Array, lam: float, columns: Array) -> Array:
        diagonal: Array = lam * self.l2[columns]
        return diagonal
