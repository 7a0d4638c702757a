"""Bootstrap draws of rows, whole clusters, blocks of periods or single observations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leanfit.data.design import Design
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Resampler:
    """A draw is a count for each row of `design`."""

    design: Design
    rng: np.random.Generator

    def __post_init__(self) -> None:
        clusters, times = self.design.clusters, self.design.times
        if clusters is not None and not clusters.any():
            raise InputError("The bootstrap needs at least 2 labels in `cluster=`.")
        if clusters is None and times is not None and times.max() < 2:
            raise InputError("The bootstrap needs at least 3 distinct times in `time_order=`.")

    @property
    def _frequencies(self) -> Array | None:
        """The frequency weights, if the observations of a row are drawn one by one."""
        is_independent = self.design.source.sampling.has_independent_rows
        return self.design.frequencies if is_independent else None

    def draw_counts(self, draw_count: int) -> Array:
        """Counts of shape (draws, rows). A draw with too few cases of a class is made again."""
        counts = self._draw_unchecked_counts(draw_count)
        classes = [self.design.y != bound for bound in self.design.family.mean_bounds]
        if classes:
            for draw in counts:
                while any(np.count_nonzero(draw[rows]) < min(rows.sum(), 2) for rows in classes):
                    draw[:] = self._draw_unchecked_counts(1)[0]
        return counts

    def draw_deferred_counts(self, draw_count: int) -> Callable[[], Array]:
        """As `draw_counts`. Only the use of `rng` is immediate; a worker does the rest."""
        design = self.design
        is_by_row = design.source.sampling.has_independent_rows and design.frequencies is None
        if is_by_row and not design.family.mean_bounds:
            return partial(_count_units, self.rng.integers(design.n, size=(draw_count, design.n)))
        return partial(np.asarray, self.draw_counts(draw_count))

    def _draw_unchecked_counts(self, draw_count: int) -> Array:
        design, frequencies = self.design, self._frequencies
        if design.clusters is not None:
            return self._draw_blocks(draw_count, design.clusters.max() + 1, 1)[:, design.clusters]
        if design.times is not None:
            period_count = design.times.max() + 1
            block_length = round(math.sqrt(period_count))
            return self._draw_blocks(draw_count, period_count, block_length)[:, design.times]
        if frequencies is not None:
            total = frequencies.sum()
            return self.rng.multinomial(total, frequencies / total, draw_count)
        return self._draw_blocks(draw_count, design.n, 1)

    def _draw_blocks(self, draw_count: int, unit_count: int, block_length: int) -> Array:
        """How often each unit is drawn by circular blocks of consecutive units."""
        block_count = math.ceil(unit_count / block_length)
        units = self.rng.integers(unit_count, size=(draw_count, block_count))
        if block_length > 1:
            blocks = (units[:, :, None] + np.arange(block_length)) % unit_count
            units = blocks.reshape(draw_count, -1)[:, :unit_count]
        return _count_units(units)

    def compute_weight_multipliers(self, counts: Array) -> Array:
        """The factors on the design's weights that give these draws."""
        return counts / (1.0 if self._frequencies is None else self._frequencies)

    def build_design(self, counts: Array) -> Design:
        if self._frequencies is None:
            return self.design.take(np.repeat(np.arange(len(counts)), counts))
        rows = np.flatnonzero(counts)
        return self.design.with_frequencies(rows, counts[rows])


def _count_units(units: Array) -> Array:
    """How often each unit occurs in each row of `units` (draws, units), which is overwritten."""
    # Small blocks stay in the cache, and need no fresh pages for their counts.
    height = max(2**13 // units.shape[1], 1)
    offsets = units.shape[1] * np.arange(height)[:, None]
    for start in range(0, len(units), height):
        block = units[start : start + height]
        block += offsets[: len(block)]
        block[:] = np.bincount(block.ravel(), minlength=block.size).reshape(block.shape)
    return units
