"""The posterior of a sparse linear model in which each term is one of two candidate blocks.

A term is absent, or enters through its first or its second block, with equal prior probability.
With a term and its knockoff as the blocks, the difference of their posterior probabilities orders
the terms as Spector and Fithian's masked likelihood ratio does.
"""

import math

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.runtime.threads import check_interrupted, parallel_map

CHAIN_COUNT, BURN_IN_SWEEPS, KEPT_SWEEPS = 4, 25, 400  # correlated terms exchange effects slowly
PRIOR_SIGNAL_RATIO = 10.0  # of a term's sum of squares to the error variance


def estimate_inclusion(blocks: Array, terms: Array, y: Array, rng: np.random.Generator) -> Array:
    """The (2, terms) posterior probabilities of each block, by Gibbs sampling.

    `blocks` is (2, p, n), and orthonormal within each term. `terms` is ascending, and `y` not 0.
    """
    blocks = np.ascontiguousarray(blocks, np.float32)
    bounds = np.append(np.unique(terms, return_index=True)[1], len(terms))
    chains = parallel_map(
        lambda generator: _run_chain(blocks, bounds, y / np.linalg.norm(y), generator),
        rng.spawn(CHAIN_COUNT),
        threaded=blocks.size > 200_000,
    )
    return np.asarray(np.mean(chains, axis=0))


def _run_chain(blocks: Array, bounds: Array, y: Array, rng: np.random.Generator) -> Array:
    """The error variance, the signal ratio and the share of active terms are sampled too."""
    (_, p, n), sizes = blocks.shape, np.diff(bounds)
    residuals, coefs, work = y.astype(np.float32), np.zeros((2, p)), np.empty((2, p))
    probabilities, total = np.zeros((2, 2, len(sizes)))
    variance, ratio, share = 1 / n, PRIOR_SIGNAL_RATIO, 0.05
    for sweep in range(BURN_IN_SWEEPS + KEPT_SWEEPS):
        check_interrupted()
        term_count, column_count, square = _sweep_terms(
            blocks, bounds, variance, ratio, share, rng.random(len(sizes)), rng.standard_normal(p),
            residuals, coefs, work, probabilities,
        )  # fmt: skip
        if sweep >= BURN_IN_SWEEPS:
            total += probabilities
        variance = (float(residuals @ residuals) + square / ratio) / rng.chisquare(n + column_count)
        ratio = (PRIOR_SIGNAL_RATIO + square / variance) / rng.chisquare(2 + column_count)
        share = rng.beta(1 + term_count, 1 + 1.25 * len(sizes) - term_count)
    return np.asarray(total / KEPT_SWEEPS)


@non_allocating_kernel
def _sweep_terms(
    blocks: Array,
    bounds: Array,
    variance: float,
    ratio: float,
    share: float,
    uniforms: Array,
    normals: Array,
    residuals: Array,
    coefs: Array,
    projections: Array,
    probabilities: Array,
) -> tuple[int, int, float]:
    """Draw each term given the others, and store the conditional `probabilities` of its blocks.

    A coefficient's prior variance is `variance` × `ratio` over its term's size. Returns the numbers
    of active terms and columns, and the sum of the squared coefficients times their terms' sizes.
    """
    term_count, column_count, square = 0, 0, 0.0
    log_odds = math.log(share / (1 - share) / 2)
    for term in range(len(bounds) - 1):
        start, stop = bounds[term], bounds[term + 1]
        size = stop - start
        for block in range(2):
            for j in range(start, stop):
                if coefs[block, j]:
                    for i in range(len(residuals)):
                        residuals[i] += coefs[block, j] * blocks[block, j, i]
                    coefs[block, j] = 0.0
        factor = ratio / (size + ratio)
        first = second = log_odds - size / 2 * math.log1p(ratio / size)
        for j in range(start, stop):
            first_product = second_product = np.float32(0)
            for i in range(len(residuals)):
                first_product += blocks[0, j, i] * residuals[i]
                second_product += blocks[1, j, i] * residuals[i]
            projections[0, j], projections[1, j] = first_product, second_product
            first += factor * first_product * first_product / (2 * variance)
            second += factor * second_product * second_product / (2 * variance)
        shift = max(first, second, 0.0)
        first, second = math.exp(first - shift), math.exp(second - shift)
        total = math.exp(-shift) + first + second
        probabilities[0, term], probabilities[1, term] = first / total, second / total
        if uniforms[term] * total >= first + second:
            continue
        block = 0 if uniforms[term] * total < first else 1
        for j in range(start, stop):
            coef = factor * projections[block, j] + math.sqrt(factor * variance) * normals[j]
            coefs[block, j] = coef
            square += size * coef * coef
            for i in range(len(residuals)):
                residuals[i] -= coef * blocks[block, j, i]
        term_count, column_count = term_count + 1, column_count + size
    return term_count, column_count, square
