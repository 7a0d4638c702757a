"""The fixed point of a concave penalty whose decay follows the loss's curvature at the solution.

Near separation, alternating between the solution and the curvature diverges. The unknowns here are
the penalty's slopes instead: their weighted group lasso is convex, so it is continuous in them.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from leanfit.runtime.arrays import Array
from leanfit.solvers.blockwise.penalty import BlockPenalty
from leanfit.solvers.blockwise.variational import factor_with_damping

MAX_ITERATIONS, MAX_HALVINGS = 300, 10
MAX_FAST_ITERATIONS = 6
MAX_SEPARATED_ITERATIONS = 8  # slow ones beyond separation, where the coefficients may diverge
MAX_NEWTON_ENTRIES = 2**25  # of the Jacobian's linear predictors
PHASE_LENGTH = 20  # iterations without progress
CHORD_RATIO = 0.1  # of consecutive residuals; below it the Jacobian is reused
GROWTH = 1.3  # of the step length, which halves when the iteration alternates across a kink
MAX_RELATIVE_STEP = 0.4  # to 1 plus the norm of the coefficients


class RescaledProblem(Protocol):
    row_count: int

    def minimize(
        self, coefs: Array, penalty: BlockPenalty, tolerance: float
    ) -> tuple[Array, float]:
        """A few steps toward the minimizer, and the largest KKT violation after them."""

    def compute_neg_gradient(self, coefs: Array) -> Array: ...

    def compute_gram(self, coefs: Array, rows: Array) -> Array: ...

    def is_separated(self, coefs: Array) -> bool: ...

    def compute_curvatures(self, coefs: Array, blocks: Array) -> Array:
        """The factor that rescales each of `blocks`."""

    def differentiate_curvatures(self, coefs: Array, blocks: Array, rows: Array) -> Array: ...


class _NewtonSystem(NamedTuple):
    blocks: Array  # those that are nonzero and penalized
    is_decaying: Array  # for all blocks, whether the slope is strictly between its bounds
    inverse: Array


def iterate_slopes(
    problem: RescaledProblem, penalty: BlockPenalty, coefs: Array, tolerance: float
) -> tuple[Array, float]:
    """Newton's method on the slopes. Returns the iterate with the least KKT violation, and that."""
    best, best_iteration, length, previous_square = (coefs, np.inf), 0, 1.0, np.inf
    system: _NewtonSystem | None = None
    move = previous_move = np.zeros(len(coefs))
    separated_count = 0
    for iteration in range(MAX_ITERATIONS):
        is_active = (penalty.sum_blocks(np.abs(coefs)) > 0) | (penalty.l1 == 0)
        active, factors = np.flatnonzero(is_active), np.ones(len(is_active))
        factors[active] = problem.compute_curvatures(coefs, active)
        scaled, neg_gradient = penalty.scale_decays(factors), problem.compute_neg_gradient(coefs)
        violation = float(scaled.compute_violations(neg_gradient, coefs).max())
        if violation < best[1]:
            best, best_iteration = (coefs, violation), iteration
        separated_count += iteration > MAX_FAST_ITERATIONS and problem.is_separated(coefs)
        if not violation > tolerance or separated_count > MAX_SEPARATED_ITERATIONS:
            break
        # The slopes for which `coefs` are the minimizer.
        forces = neg_gradient - penalty.expand_blocks(penalty.l2, coefs) * coefs
        norms = np.sqrt(penalty.sum_blocks(coefs * coefs))
        slopes = penalty.sum_blocks(forces * coefs) / np.where(norms, norms, 1)
        slopes = np.where(norms, np.maximum(slopes, 0), penalty.l1)
        convex = BlockPenalty(penalty.starts, slopes, penalty.l2)
        targets = scaled.compute_slopes(coefs)
        residual, step = targets - slopes, targets - slopes
        # Newton steps can cycle, so without progress they alternate with fixed-point steps.
        phase, offset = divmod(iteration - best_iteration, PHASE_LENGTH)
        length = 1.0 if phase and not offset else length
        is_decaying = (targets > 0) & (targets < penalty.l1)
        size = np.diff(penalty.starts)[active].sum()
        is_small = size * max(3 * problem.row_count, 8 * size) <= MAX_NEWTON_ENTRIES
        if phase % 2 == 0 and is_small and is_decaying.any():
            is_converging = residual @ residual < CHORD_RATIO**2 * previous_square
            if not (system and is_converging and np.array_equal(is_decaying, system.is_decaying)):
                is_slow = iteration > MAX_FAST_ITERATIONS
                system = _linearize_slopes(
                    problem, scaled, convex, coefs, factors, is_decaying, is_slow
                )
            step[system.blocks] = system.inverse @ residual[system.blocks]
        is_cycling = move @ previous_move < 0 and residual @ residual > previous_square / 4
        length = length / 2 if is_cycling else min(GROWTH * length, 1.0)
        # Slopes near zero let the coefficients of separated classes diverge.
        for _ in range(MAX_HALVINGS):
            convex = convex._replace(l1=np.clip(slopes + length * step, 0, penalty.l1))
            target = min(np.abs(convex.l1 - slopes).max(), violation) / 100
            trial = problem.minimize(coefs, convex, max(target, tolerance / 1000))[0]
            if np.linalg.norm(trial - coefs) < MAX_RELATIVE_STEP * (1 + np.linalg.norm(coefs)):
                break
            if separated_count and np.linalg.norm(trial) < np.linalg.norm(coefs) / 10:
                return best  # so far beyond separation, the least change of a slope undoes it
            length /= 2
        previous_move, move = move, trial - coefs
        coefs, previous_square = trial, float(residual @ residual)
    return best


def _linearize_slopes(
    problem: RescaledProblem,
    scaled: BlockPenalty,
    convex: BlockPenalty,
    coefs: Array,
    factors: Array,
    is_decaying: Array,
    is_slow: bool,
) -> _NewtonSystem:
    """At `coefs`, which minimize the loss plus `convex`."""
    active = np.flatnonzero((convex.sum_blocks(np.abs(coefs)) > 0) | (scaled.l1 == 0))
    local, rows = convex.take_blocks(active)
    directions, radial, tangential = local.compute_hessian(coefs[rows])
    labels = local.expand_blocks(np.arange(len(active)), directions)
    U = directions * (labels == np.arange(len(active))[:, None])
    hessian = problem.compute_gram(coefs, rows) + np.diag(tangential[labels])
    hessian += U.T * (radial - tangential) @ U
    # The derivatives of the coefficients in each slope, and from them those of the decaying slopes.
    is_penalized = scaled.l1[active] > 0
    U, blocks = U[is_penalized], active[is_penalized]
    responses = -linalg.lapack.dpotrs(factor_with_damping(hessian)[0], U.T)[0].T
    decaying, jacobian = np.flatnonzero(is_decaying[blocks]), np.zeros((len(blocks), len(blocks)))
    if len(moved := blocks[decaying]):
        log_slopes = problem.differentiate_curvatures(coefs, moved, rows) / factors[moved, None]
        changes = U[decaying] + (U[decaying] @ coefs[rows])[:, None] * log_slopes
        jacobian[decaying] = -scaled.decays[moved, None] * changes @ responses.T
    system = np.eye(len(blocks)) - jacobian
    # Along a real eigenvalue above 1 the step would approach an unstable fixed point. The
    # determinant is cheaper, but misses an even number of them.
    if is_slow or np.linalg.slogdet(system).sign <= 0:
        eigenvalues = np.linalg.eigvals(jacobian)
        excess = eigenvalues.real[eigenvalues.imag == 0].max(initial=1) - 1
        system += (2 * excess + 1e-6) * np.eye(len(blocks))
    return _NewtonSystem(blocks, is_decaying, np.linalg.inv(system))
