"""Choosing the named constants of a formula by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
lazy from scipy import ndimage, optimize

from leanfit.data.building import assemble_design, fit_encoding
from leanfit.data.design import Design
from leanfit.data.folds import Folds
from leanfit.families.scorers import Scorer
from leanfit.methods.least_squares import fit_least_squares
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import progress_bar
from leanfit.validation.cross_validation import evaluate_model

type Point = tuple[float, ...]  # the grid's constants, then the bounded ones

_SCAN_COUNTS = {1: 25, 2: 9, 3: 5}  # values along each bounded constant, by their number
_REFINED_MINIMUM_COUNT = 3


@dataclass(frozen=True, eq=False)
class ConstantSearch:
    grid: dict[str, tuple[float, ...]]
    bounds: dict[str, tuple[float, float]]
    folds: Folds
    scorer: Scorer

    @property
    def names(self) -> list[str]:
        return [*self.grid, *self.bounds]

    @property
    def axes(self) -> list[Array]:
        count = _SCAN_COUNTS.get(len(self.bounds), 3)
        scans = [np.linspace(low, high, count) for low, high in self.bounds.values()]
        return [*map(np.array, self.grid.values()), *scans]

    def build_design_at(self, design: Design, point: Point) -> Design:
        formula, variables = design.encoding.formula, design.restore_variables()
        constants = formula.constants | dict(zip(self.names, point, strict=True))
        encoding = fit_encoding(
            replace(formula, constants=constants),
            variables,
            design.family,
            template=design.encoding,
            options=design.source.options,
        )
        built = assemble_design(encoding, variables, design.source)
        return replace(design.with_matrix(built.X, encoding), offset=built.offset)

    def find_best_design(self, design: Design) -> tuple[Design, pd.DataFrame]:
        """The design at the best point, and a table of every point tried."""
        repeats = design.draw_repeats(self.folds)
        scores: dict[Point, tuple[float, float]] = {}

        def compute_error(point: Point) -> float:
            if point not in scores:
                model = fit_least_squares(self.build_design_at(design, point))
                weights = model.design.weights
                result = evaluate_model(model, self.folds, repeats, self.scorer, weights)
                scores[point] = result.error, result.se
            return scores[point][0]

        points, errors = list(product(*(axis.tolist() for axis in self.axes))), []
        with progress_bar("Tuning", len(points)) as advance:
            for point in points:
                errors.append(compute_error(point))
                advance(1)
            if self.bounds:
                shape = [len(axis) for axis in self.axes]
                self._refine_minima(compute_error, np.reshape(errors, shape))
                points = sorted(scores)
        rows = [(*point, *scores[point]) for point in points]
        table = pd.DataFrame(rows, columns=[*self.names, "cv_error", "cv_se"])
        threshold = table["cv_error"].min() * (1 + 1e-12)
        best = next(point for point in points if scores[point][0] <= threshold)
        return self.build_design_at(design, best), table

    def _refine_minima(self, compute_error: Callable[[Point], float], errors: Array) -> None:
        """Descend from the lowest local minima of the scan."""
        grid_count, axes = len(self.grid), self.axes
        window = [1] * grid_count + [3] * len(self.bounds)
        minima = np.argwhere(errors == ndimage.minimum_filter(errors, window, mode="nearest"))
        for index in sorted(map(tuple, minima), key=errors.__getitem__)[:_REFINED_MINIMUM_COUNT]:
            start = tuple(float(axis[i]) for axis, i in zip(axes, index, strict=True))

            def compute_objective(free: Array, fixed: Point = start[:grid_count]) -> float:
                return compute_error((*fixed, *np.atleast_1d(free).tolist()))

            if len(self.bounds) == 1:
                cell = axes[-1][np.clip([index[-1] - 1, index[-1] + 1], 0, len(axes[-1]) - 1)]
                options = {"xatol": 1e-4 * np.ptp(cell)}
                optimize.minimize_scalar(
                    compute_objective, bounds=cell, method="bounded", options=options
                )
            else:
                optimize.minimize(
                    compute_objective,
                    start[grid_count:],
                    method="Powell",
                    bounds=list(self.bounds.values()),
                    options={"xtol": 1e-3, "ftol": 1e-6},
                )
