"""Whitened observations, grouped into the independent units that a sandwich estimator sums over."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from leanfit.runtime.arrays import EPS, Array

BLOCK_SIZE = 2**20  # entries of the temporary arrays
_MAX_LEVERAGE = 1 - 1e-7  # above it the model fits any response, and leaves no residual

type Statistic = Callable[[Units], Sequence[Array]]


@dataclass(frozen=True, eq=False)
class Units:
    """Independent units with equally many whitened rows: observations, or clusters of one size.

    An observation has one row for each linear predictor. The estimates' error is about
    `influence`' errors, so `influence * residuals` are the score contributions times the bread.
    A model that has only those products, such as Cox's, passes them as `influence`, with
    residuals of 1 and a `basis` of no columns.
    """

    basis: Array  # (units, rows, rank): orthonormal over all units; any intercept comes first
    residuals: Array  # (units, rows)
    influence: Array  # (units, rows, estimates)
    counts: Array  # (units,): frequency weights, which the whitening already includes

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, indices: Array | slice) -> Units:
        arrays = self.basis, self.residuals, self.influence, self.counts
        return Units(*(array[indices] for array in arrays))

    def split_repeats(self) -> Units:
        """One copy of each observation, which then enters every sum `counts` times."""
        if (self.counts == 1).all():
            return self
        scale = self.counts[:, None, None] ** -0.5
        return Units(
            self.basis * scale, self.residuals * scale[..., 0], self.influence * scale, self.counts
        )

    def iterate_groups(self, codes: Array) -> Iterator[tuple[Array, Units]]:
        """Merge the units of each code. Yields batches of groups, with their members' indices."""
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts, width = sizes.cumsum() - sizes, self.basis[0].size + self.influence[0].size
        for size in np.unique(sizes[sizes > 0]):
            groups = starts[sizes == size]
            height = max(BLOCK_SIZE // max(size * width, 1), 1)
            for first in range(0, len(groups), height):
                members = order[groups[first : first + height, None] + np.arange(size)]
                shape = len(members), size * self.residuals.shape[1]
                basis = self.basis[members].reshape(*shape, self.basis.shape[2])
                influence = basis
                if self.influence is not self.basis:
                    influence = self.influence[members].reshape(*shape, self.influence.shape[2])
                residuals = self.residuals[members].reshape(shape)
                yield members, Units(basis, residuals, influence, np.ones(len(members)))

    @cached_property
    def _gram(self) -> Array:
        """The smaller of B B' and B'B for each unit's basis B: linear time in a cluster's size.

        Its eigenvalues are the leverages: those of the unit's diagonal block H of the hat matrix.
        """
        basis = self.basis
        if basis.shape[1] == 1:
            return np.asarray(np.einsum("usk,usk->us", basis, basis)[..., None])
        return np.asarray(basis.mT @ basis if self._is_tall else basis @ basis.mT)

    @property
    def _is_tall(self) -> bool:
        return bool(self.basis.shape[1] > max(self.basis.shape[2], 1))

    @cached_property
    def _has_low_leverage(self) -> bool:
        """True if an upper bound of the leverages shows that none is near 1."""
        return bool(np.einsum("uij,uij->u", self._gram, self._gram).max(initial=0) < 0.9)

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """The eigenvectors of H, and the leverages."""
        if self.basis.shape[1] == 1:
            return np.ones((len(self), 1, 1)), self._gram[:, 0]
        leverages, vectors = np.linalg.eigh(self._gram)
        if self._is_tall:
            vectors = self.basis @ (vectors / np.sqrt(np.maximum(leverages, EPS))[:, None])
        return vectors, leverages

    def correct_for_leverage(self, values: Array, power: float) -> Array:
        """(I - H)^-power `values` in each unit, by the pseudoinverse."""
        if not power:
            return values
        if power == 1 and self.basis.shape[1] > 1 and self._has_low_leverage:
            complement = np.eye(self._gram.shape[1]) - self._gram
            if self._is_tall:  # Woodbury's identity
                loadings = np.linalg.solve(complement, self.basis.mT @ values)
                return np.asarray(values + self.basis @ loadings)
            return np.linalg.solve(complement, values)
        vectors, leverages = self._spectrum
        factors = np.where(leverages > _MAX_LEVERAGE, np.inf, 1 - leverages)[..., None] ** -power
        if vectors.shape[1] == 1:
            return np.asarray(factors * values)
        return np.asarray(values + vectors @ ((factors - 1) * (vectors.mT @ values)))

    def compute_fitted_squares(self, values: Array) -> Array:
        """a'Ha for each unit and each column a of `values`."""
        if self._is_tall:
            return np.asarray(np.square(self.basis.mT @ values).sum(axis=1))
        fitted = self._gram * values if values.shape[1] == 1 else self._gram @ values
        return np.asarray(np.einsum("usm,usm->um", values, fitted))

    def project_on_unit_leverage(self) -> Array:
        """`influence` along each eigenvector of leverage 1, of shape (vectors, estimates)."""
        if self._has_low_leverage:
            return np.empty((0, self.influence.shape[2]))
        vectors, leverages = self._spectrum
        units, indices = np.nonzero(leverages > _MAX_LEVERAGE)
        affected, inverse = np.unique(units, return_inverse=True)
        return np.asarray((vectors[affected].mT @ self.influence[affected])[inverse, indices])


class Observations(Protocol):
    """Where a model's whitened observations come from."""

    def sum_statistic(self, statistic: Statistic) -> list[Array]:
        """The sum of `statistic` over blocks of observations."""

    def load(self) -> LoadedObservations:
        """All at once, or fewer rows that have the same cross-products within each cluster."""


@dataclass(frozen=True, eq=False)
class LoadedObservations:
    units: Units
    clusters: Array | None = None  # codes from 0, without gaps
    times: Array | None = None  # likewise, in time order

    def sum_statistic(self, statistic: Statistic) -> list[Array]:
        return list(statistic(self.units))

    def load(self) -> LoadedObservations:
        return self

    def with_influence(self, influence: Array) -> LoadedObservations:
        return replace(self, units=replace(self.units, influence=influence))


def sum_results(results: Iterable[Sequence[Array]]) -> list[Array]:
    remaining = iter(results)
    totals = list(next(remaining))
    for result in remaining:
        totals = [total + value for total, value in zip(totals, result, strict=True)]
    return totals
