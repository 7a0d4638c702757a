"""Quasi-Newton steps on the conditions of `dual_iterate`, at one λ, with an active set."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, kernel, non_allocating_kernel
from leanfit.solvers.blas import TRANSPOSED
from leanfit.solvers.blockwise.dual_iterate import DualProblem, DualState, evaluate_iterate
from leanfit.solvers.blockwise.dual_system import (
    DualSystem,
    append_block,
    remove_block,
    solve_rows,
    solve_schur,
    substitute_solution,
)
from leanfit.solvers.mixing import propose_iterate

MAX_STEPS, HISTORY_SIZE = 40, 6


@kernel
def take_dual_steps(
    problem: DualProblem,
    state: DualState,
    system: DualSystem,
    count: int,
    scale: float,
    lam: float,
    tolerance: float,
    iterate: Array,
) -> tuple[int, int]:
    """Update `iterate` and `state`, with K as `scale` times that of `system`.

    Returns the new `count` of active blocks, and the number of steps, which is 0 after a failure.
    """
    length, image_count = len(iterate), 0
    images, products = np.empty((HISTORY_SIZE + 1, length)), np.empty((HISTORY_SIZE, HISTORY_SIZE))
    # Only θ decides the mixing, because dependent blocks leave their norms undetermined.
    changes, change = np.empty((HISTORY_SIZE, problem.y.size)), np.empty(length)
    for step in range(1, MAX_STEPS):
        violation = evaluate_iterate(problem, state, iterate, lam, tolerance, step == 1)
        if violation <= tolerance:
            return count, step
        slot = image_count % HISTORY_SIZE
        count, has_changed = _compute_step(
            problem, state, system, count, scale, lam, tolerance, iterate, change
        )
        if count < 0 or not violation < np.inf:
            break
        for e in range(length):
            images[-1, e] = iterate[e] = iterate[e] + change[e]
        for e in range(problem.y.size):
            changes[slot, e] = change[e]
        image_count = 0 if has_changed else image_count + 1
        if image_count:
            propose_iterate(images, changes, products, image_count, int(np.intp(0)))
            for e in range(length):
                iterate[e] = images[-1, e]
    return 0, 0


@non_allocating_kernel
def _compute_step(
    problem: DualProblem,
    state: DualState,
    system: DualSystem,
    count: int,
    scale: float,
    lam: float,
    unit: float,
    iterate: Array,
    step: Array,
) -> tuple[int, bool]:
    """Let violators enter, and remove the blocks whose norms `step` would make negative.

    Returns the new `count`, or -1 if it exceeds the capacity, and whether the active set changed.
    """
    (output_count, n), gaps, has_changed = problem.y.shape, state.gaps, False
    norms, norm_steps, vectors = iterate[problem.y.size :], step[problem.y.size :], state.mismatch
    for b in range(len(gaps)):
        norm_steps[b] = 0.0
        if gaps[b] > unit / 2 and not state.is_active[b]:
            if count == len(system.blocks):
                return -1, True
            system.blocks[count], state.is_active[b], state.margins[b] = b, True, 0.0
            fill_directions(problem, state.directions, system, count, count + 1)
            append_block(system, n, count, scale * lam * problem.l2[b])
            count, has_changed = count + 1, True
    solve_rows(system.row_factor, n, TRANSPOSED, vectors)
    while True:
        for slot in range(count):
            b = system.blocks[slot]
            damping = 1 - _compute_gain(problem, b, norms[b]) * problem.l2[b]
            system.solution[slot] = scale * gaps[b] / (unit * damping)
        solve_schur(system, count, vectors)
        blocking, limit = -1, np.inf
        for slot in range(count):
            b = system.blocks[slot]
            gain = _compute_gain(problem, b, norms[b])
            change = system.solution[slot] * unit - gain * gaps[b] / lam
            change = norm_steps[b] = change / (1 - gain * problem.l2[b])
            if problem.l1[b] and norms[b] + change < 0 and norms[b] < limit * abs(change):
                blocking, limit = slot, norms[b] / abs(change)
        if blocking < 0:
            break
        b = system.blocks[blocking]
        remove_block(system, count, blocking, -norms[b] / unit, vectors)
        norm_steps[b], state.is_active[b] = -norms[b], False
        count, has_changed = count - 1, True
    substitute_solution(system, n, count, vectors)
    for k in range(output_count):
        part = step[k * n :]
        for i in range(n):
            part[i] = -vectors[k, i] * unit / (scale * state.weights[i])
    return count, has_changed


@inline_subroutine
def _compute_gain(problem: DualProblem, b: int, norm: float) -> float:
    """λ η, where η is the derivative of the coefficients in the gradient across its direction."""
    has_gain = problem.starts[b + 1] > problem.starts[b] + 1 and norm > 0
    return norm / (problem.l1[b] + problem.l2[b] * norm) if has_gain else 0.0


@non_allocating_kernel
def fill_directions(
    problem: DualProblem, directions: Array, system: DualSystem, first: int, stop: int
) -> None:
    """Write the rows `first:stop` of Q to `system`."""
    whitened, loadings = system.whitened, system.loadings
    output_count = loadings.shape[1]
    for slot in range(first, stop):
        b = system.blocks[slot]
        for i in range(whitened.shape[1]):
            whitened[slot, i] = 0
        for k in range(output_count):
            loadings[slot, k] = 0
        for e in range(problem.starts[b], problem.starts[b + 1]):
            (j, k), is_first = divmod(e, output_count), e == problem.starts[b]
            loadings[slot, k] = directions[e] if output_count > 1 else 1.0
            scale = np.float32(directions[e] if output_count == 1 else 1.0)
            if is_first or output_count == 1:
                for i in range(whitened.shape[1]):
                    whitened[slot, i] += scale * problem.rounded[j, i]
