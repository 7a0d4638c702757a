"""Solutions at several λ values from one quadratic model, by Anderson acceleration."""

from collections.abc import Callable

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import kernel
from leanfit.solvers.mixing import compute_mixing_weights
from leanfit.solvers.penalized.problem import compute_max_violations
from leanfit.solvers.penalized.quadratic import QuadraticSubproblem

HISTORY_SIZE = 5
MAX_ITERATIONS = 24


class FixedPointIteration:
    """Updates each λ's linear term until the subproblem's solution solves the original problem.

    `coefs` solve the subproblem with this `linear` term, and are overwritten.
    """

    def __init__(
        self,
        quadratic: QuadraticSubproblem,
        lams: Array,
        linear: Array,
        coefs: Array,
        gradient_scale: float,
    ) -> None:
        self.quadratic, self.lams, self.coefs = quadratic, lams, coefs
        self.linear, self.gradient_scale = np.tile(linear, (len(lams), 1)), gradient_scale
        self.violations, self.step_count = np.empty(len(lams)), 0
        self.initial_step_count = 0  # of those before `run`
        self.count = len(lams)  # of the leading λ values that have not failed

    def interpolate_step(
        self, compute_gradients: Callable[[Array], Array], node_count: int
    ) -> None:
        """A first step from the gradients at a few λ values: the linear term is smooth in λ."""
        if self.count < 1.5 * node_count:
            return
        quadratic, coefs, lams = self.quadratic, self.coefs, self.lams
        nodes = np.linspace(0, len(lams) - 1, node_count).round().astype(int)
        products = quadratic.multiply_hessian(coefs)
        linear = compute_gradients(coefs[nodes]) + products[nodes]
        if (change := np.abs(linear - self.linear[0]).max()) < self.gradient_scale:
            weights = [np.interp(-lams, -lams[nodes], unit) for unit in np.eye(node_count)]
            self.linear = np.transpose(weights) @ linear
            targets = np.full(len(lams), change / 1e3 + 1e-12 * self.gradient_scale)
            quadratic.refine_coefs(self.linear - products, lams, targets, coefs)
            self.initial_step_count = 1

    def run(self, compute_gradients: Callable[[Array], Array], tolerances: Array) -> None:
        quadratic, pending = self.quadratic, np.arange(self.count)
        history = np.empty((2, self.count, HISTORY_SIZE, self.coefs.shape[1]))
        min_violations = np.full(self.count, np.inf)
        for step in range(MAX_ITERATIONS if self.count else 0):
            coefs, lams = self.coefs[pending], self.lams[pending]
            neg_gradients = compute_gradients(coefs)
            violations = compute_max_violations(neg_gradients, coefs, lams, quadratic.penalty_table)
            self.violations[pending] = violations
            self.step_count = max(self.step_count, self.initial_step_count + step)
            limit = 1e3 * self.gradient_scale if step < MAX_ITERATIONS - 1 else 0.0
            has_failed = violations >= np.minimum(3 * min_violations[pending], limit)
            is_pending = violations > tolerances[pending]
            min_violations[pending] = np.minimum(min_violations[pending], violations)
            self.count = int(pending[is_pending & has_failed].min(initial=self.count))
            is_pending &= pending < self.count
            if not is_pending.any():
                return
            pending, coefs, lams = pending[is_pending], coefs[is_pending], lams[is_pending]
            hessian_products = quadratic.multiply_hessian(coefs)
            linear = neg_gradients[is_pending] + hessian_products
            _mix_iterates(pending, linear, coefs, step, self.linear, *history)
            targets = np.maximum(tolerances[pending] / 2, min_violations[pending] / 30)
            quadratic.refine_coefs(linear - hessian_products, lams, targets, coefs)
            self.coefs[pending] = coefs


@kernel
def _mix_iterates(
    rows: Array,
    new: Array,
    coefs: Array,
    count: int,
    points: Array,
    images: Array,
    residuals: Array,
) -> None:
    """Replace the `new` images of `points` by the mix of stored ones with the least residual."""
    slot, size, p = count % HISTORY_SIZE, min(count + 1, HISTORY_SIZE), points.shape[1]
    system = np.empty((HISTORY_SIZE + 1, HISTORY_SIZE + 1))
    for i in range(len(rows)):
        point, history, residual = points[rows[i]], images[rows[i]], residuals[rows[i]]
        for j in range(p):
            history[slot, j] = new[i, j]
            residual[slot, j] = (new[i, j] - point[j]) * (coefs[i, j] != 0)
            point[j] = 0.0
        compute_mixing_weights(residual, size, system)
        for a in range(size):
            weight = system[-1, a]
            for j in range(p):
                point[j] += weight * history[a, j]
        for j in range(p):
            new[i, j] = point[j]
