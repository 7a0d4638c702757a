"""Anderson acceleration of a fixed-point iteration, for kernels."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import inline_subroutine, subroutine
from leanfit.solvers.vectors import dot_rows

MOMENTUM = 0.95
PROPOSAL_COUNT = 3


@inline_subroutine
def solve_mixing_weights(system: Array, size: int) -> None:
    """Find the affine combination of `size` residuals that has the smallest norm.

    The square `system` has their inner products and a further row, which receives the weights.
    """
    for a in range(size):
        system[a, a], system[a, size] = system[a, a] * (1 + 1e-8) + 1e-290, 1.0
    for a in range(size):  # Gauss-Jordan elimination
        for b in range(size):
            ratio = 0.0 if a == b else system[b, a] / system[a, a]
            for c in range(a, size + 1):
                system[b, c] -= ratio * system[a, c]
    total = 0.0
    for a in range(size):
        total += system[a, size] / system[a, a]
    for a in range(size):
        system[-1, a] = system[a, size] / system[a, a] / total


@subroutine
def compute_mixing_weights(residuals: Array, size: int, system: Array) -> None:
    """`solve_mixing_weights` for `residuals[:size]`."""
    width = residuals.shape[1]
    for a in range(size):
        for b in range(a + 1):
            system[a, b] = system[b, a] = dot_rows(residuals, a, residuals, b, 0, width)
    solve_mixing_weights(system, size)


@subroutine
def propose_iterate(
    images: Array, residuals: Array, products: Array, step_count: int, proposal: int
) -> None:
    """Accelerate the last row of `images`, which is the result of `step_count` steps.

    The other rows keep earlier results, in the cyclic order of `residuals`, and `products` keeps
    the inner products of those. The proposals, in the order in which to try them, are Anderson's
    mixing, momentum, which also leaves a saddle point, and the plain result.
    """
    (last, size), length = residuals.shape, np.uintp(images.shape[1])
    slot, count = (step_count - 1) % last, min(step_count, last)
    if proposal:
        earlier, momentum = max(step_count - 2, 0) % last, MOMENTUM if proposal == 1 else 0.0
        for e in range(length):
            images[last, e] = images[slot, e] + momentum * (images[slot, e] - images[earlier, e])
        return
    system = np.empty((count + 1, count + 1))
    for a in range(count):
        products[a, slot] = products[slot, a] = dot_rows(residuals, a, residuals, slot, 0, size)
        for b in range(a + 1):
            system[a, b] = system[b, a] = products[a, b]
    solve_mixing_weights(system, count)
    for e in range(length):
        images[slot, e] = images[last, e]
    for a in range(count):
        weight = system[count, a]
        if a != slot:
            for e in range(length):  # as differences, so that a zero block stays exactly zero
                images[last, e] += weight * (images[a, e] - images[slot, e])
