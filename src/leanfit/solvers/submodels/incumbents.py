"""The best models so far of each size. Ties go to the model with the lower column indices."""

import math
from bisect import bisect_left
from itertools import accumulate
from operator import or_

from leanfit.solvers.submodels.fitter import SubmodelFitter
from leanfit.solvers.submodels.terms import Submodel


class DevianceIncumbents:
    def __init__(self, fitter: SubmodelFitter, nbest: int, sizes: range) -> None:
        self.fitter, self.nbest = fitter, nbest
        self.models: dict[int, list[Submodel]] = {size: [] for size in sizes}
        self.thresholds = dict.fromkeys(sizes, math.inf)  # no model above it can enter
        self.floor = 0.0  # a size is closed once its models reach this deviance
        self.update_open_sizes()

    def insert(self, model: Submodel) -> None:
        size, tolerance = len(model.columns), self.fitter.get_tie_tolerance(model.deviance)
        if not model.deviance <= self.thresholds.get(size, -math.inf):
            return
        models = self.models[size]
        rank = bisect_left(models, model.deviance - tolerance, key=lambda other: other.deviance)
        while rank < len(models) and models[rank].deviance <= model.deviance + tolerance:
            if models[rank].columns >= model.columns:
                break
            rank += 1
        if any(other.columns == model.columns for other in models):
            return
        models.insert(rank, model)
        del models[self.nbest :]
        if len(models) == self.nbest:
            self.thresholds[size] = models[-1].deviance + tolerance

    def update_open_sizes(self) -> None:
        floor = self.floor + 2 * self.fitter.get_tie_tolerance(self.floor)
        pairs = sorted((value, size) for size, value in self.thresholds.items() if value > floor)
        self._sorted_thresholds = [value for value, _ in pairs]
        self._open_sizes = [*accumulate((1 << size for _, size in pairs[::-1]), or_, initial=0)][
            ::-1
        ]

    def get_open_sizes(self, bound: float) -> int:
        """The bit set of the sizes at which a model with this deviance could enter."""
        return self._open_sizes[bisect_left(self._sorted_thresholds, bound)]

    def find_perfect_size(self) -> int | None:
        """The least size at which a model has no deviance."""
        tolerance = self.fitter.get_tie_tolerance(0.0)
        sizes = (
            size for size, best in self.models.items() if best and best[0].deviance <= tolerance
        )
        return next(sizes, None)
