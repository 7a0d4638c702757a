"""The order in which columns enter the lasso, on many subsamples of one matrix at once.

Each subsample's path is followed from knot to knot, and stops at its q-th distinct column. The
subsamples advance together, so a step of all of them is one matrix product with all of X. That
product is in single precision, since only the order is returned and not the coefficients.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import check_interrupted, parallel_map

BATCH_SIZE = 50
MAX_STEPS_PER_COLUMN = 4
MIN_VARIANCE = 1e-12  # in a subsample, relative to all the rows
MIN_APPROACH_RATE = 1e-5  # below which a column is taken for a duplicate of an active one


def find_entry_orders(
    X: Array, y: Array, weights: Array, q: int, lam_min_ratio: float
) -> list[Array]:
    """The first `q` columns to enter, or as many as do, for each row of `weights`.

    `X` and `y` are centered and scaled. A row of `weights` sums to 1, and is 0 outside its
    subsample. Each lasso has an intercept, and standardizes the columns on its own rows.
    """
    single, squares = X.astype(np.float32), X**2

    def solve_batch(batch: Array) -> list[Array]:
        means = batch @ X
        variances = batch @ squares - means**2
        scales = np.where(variances > MIN_VARIANCE, variances, np.inf) ** -0.5
        correlations = (batch * (y - (batch @ y)[:, None])) @ X * scales
        return _follow_paths(X, single, batch, means, scales, correlations, q, lam_min_ratio)

    batches = np.split(weights, range(BATCH_SIZE, len(weights), BATCH_SIZE))
    results = parallel_map(solve_batch, batches, threaded=X.size > 20_000, label="Subsampling")
    return [order for orders in results for order in orders]


def _follow_paths(
    X: Array,
    single: Array,
    weights: Array,
    means: Array,
    scales: Array,
    correlations: Array,
    q: int,
    lam_min_ratio: float,
) -> list[Array]:
    """Step k fills slot k with the column that enters. An empty slot has the sign 0."""
    count, slot_count, paths = len(weights), MAX_STEPS_PER_COLUMN * q, np.arange(len(weights))
    vectors = np.zeros((count, slot_count, len(X)), np.float32)
    gram = np.zeros((count, slot_count, slot_count))
    signs, coefs = np.zeros((2, count, slot_count))
    columns, orders = np.zeros((count, slot_count), int), [dict[int, None]() for _ in paths]
    entering, lam = np.abs(correlations).argmax(axis=1), np.abs(correlations).max(axis=1)
    correlations = (correlations / np.maximum(lam, 1e-10)[:, None]).astype(np.float32)
    is_entering = is_running = lam > 1e-10
    lam, roots, scales = (
        np.ones(count),
        np.sqrt(weights).astype(np.float32),
        scales.astype(np.float32),
    )
    for slot in range(slot_count):
        check_interrupted()
        for path in np.flatnonzero(is_entering):
            orders[path][entering[path]] = None
        is_running = is_running & [len(order) < q for order in orders]
        if not is_running.any():
            break
        used, keys = slice(slot + 1), (paths, entering)
        columns[:, slot], signs[:, slot] = entering, np.sign(correlations[keys]) * is_entering
        factors = (scales[keys] * is_entering)[:, None] * roots
        vectors[:, slot] = (X[:, entering] - means[keys]).T * factors
        gram[:, slot, used] = gram[:, used, slot] = np.matvec(vectors[:, used], vectors[:, slot])
        gram[:, slot, slot] += np.where(is_entering, 1e-7, 1)

        directions = np.linalg.solve(gram[:, used, used], signs[:, used, None])[..., 0]
        changes = np.vecmat(directions.astype(np.float32), vectors[:, used])
        slopes = (changes * roots) @ single * scales  # of the correlations, in λ
        active_paths, active_slots = np.nonzero(signs[:, used])
        active = active_paths, columns[active_paths, active_slots]
        entering, entry_steps = _find_next_entries(correlations, slopes, lam, active)
        exit_steps = np.full_like(directions, np.inf)
        is_shrinking = directions * coefs[:, used] < 0
        np.divide(-coefs[:, used], directions, out=exit_steps, where=is_shrinking)
        leaving, steps = exit_steps.argmin(axis=1), np.minimum(entry_steps, exit_steps.min(axis=1))

        is_running &= lam - steps > lam_min_ratio
        is_entering, steps = is_running & (entry_steps == steps), np.where(is_running, steps, 0)
        lam -= steps
        coefs[:, used] += steps[:, None] * directions
        correlations -= steps[:, None].astype(np.float32) * slopes
        dropped = np.flatnonzero(is_running & ~is_entering)
        slots = leaving[dropped]
        for values in signs, coefs, vectors, gram, gram.mT:
            values[dropped, slots] = 0
        gram[dropped, slots, slots] = 1
    return [np.array(list(order), int) for order in orders]


def _find_next_entries(
    correlations: Array, slopes: Array, lam: Array, active: tuple[Array, Array]
) -> tuple[Array, Array]:
    """On each path, the inactive column whose correlation reaches ±λ first, and λ's decrease."""
    bounds, limit = lam[:, None].astype(np.float32), 1 - MIN_APPROACH_RATE
    rates = (limit - slopes) / np.maximum(bounds - correlations, 1e-12)
    np.maximum(rates, (limit + slopes) / np.maximum(bounds + correlations, 1e-12), out=rates)
    rates[active] = 0
    with np.errstate(divide="ignore"):
        return rates.argmax(axis=1), 1 / rates.max(axis=1).astype(float)
