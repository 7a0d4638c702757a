"""Ridge, lasso and elastic net as one Method: its grids, and its curves as candidates."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.method import Candidates, LooResidualFunction, Method
from leanfit.fitting.selection_events import Perturbations, describe_data_dependence
from leanfit.methods.penalized.curves import Curve, solve_curve, sort_lams
from leanfit.methods.penalized.selection_df import estimate_search_df
from leanfit.methods.penalized.settings import PenaltySettings
from leanfit.penalties import ConcavePenalty
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.coefficients import Coefficients, stack_coefficients
from leanfit.solvers.dispatch import choose_solver
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.penalized.base import PathSolver
from leanfit.solvers.penalized.closed_form import ClosedFormRidgeSolver
from leanfit.solvers.penalized.stacked import solve_stacked_paths
from leanfit.solvers.ridge_leave_one_out import make_ridge_loo_function
from leanfit.solvers.sample import Sample
lazy from leanfit.solvers.selective.lasso import LassoEvent
lazy from leanfit.solvers.selective.pivots import (
    SelectionEvent,
    SelectionNotReproducedError,
    UnconditionalEvent,
)

MIN_GRID_ALPHA = 1e-3
MIN_RELATIVE_DECREASE = 1e-5
MAX_EXTENSIONS = 2

type CurveKey = tuple[float, float | None]  # a curve's alpha and gamma


def is_falling_at_end(errors: Array) -> bool:
    """Whether the last of a curve's `errors` is the least, by enough to extend its grid."""
    is_last = 0 < errors.argmin() == len(errors) - 1
    return bool(is_last and errors[-2] > errors[-1] * (1 + MIN_RELATIVE_DECREASE))


@dataclass(frozen=True, eq=False)
class CurveSet:
    curves: dict[CurveKey, Curve]
    rescaling: Any = None  # of penalty factors that each fold estimates again


@dataclass(frozen=True, eq=False)
class PenalizedRegression(PenaltySettings, Method):
    name: str
    lam: tuple[float, ...] | None = None
    n_lam: int = 100
    lam_min_ratio: float | None = None
    relax: tuple[float, ...] = (0.0,)
    grid_names: tuple[str, ...] = ()  # which of alpha, gamma and relax are columns of the table
    extension_count: int = 0

    supports_outputs = True

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        return (*self.grid_names, "lam")

    def compute_penalty_factors(
        self, sample: Sample, layout: Layout, rescaling: Any
    ) -> tuple[dict[Any, Array], Any]:
        """The penalty factors for each gamma, and what the folds need to scale theirs alike."""
        return {None: self.get_penalty_factors(layout)}, None

    def compute_stacked_factors(
        self, stack: FoldStack, layout: Layout, rescaling: Any
    ) -> dict[Any, Array]:
        """The folds' penalty factors for each gamma, with a leading axis if they differ."""
        return {None: self.get_penalty_factors(layout)}

    def _make_grid(self, solver: PathSolver, layout: Layout, alpha: float, factors: Array) -> Array:
        sample, grid_penalty = solver.sample, None
        if alpha < MIN_GRID_ALPHA:  # ridge has no λmax of its own
            grid_penalty = self.make_penalty(sample, layout, MIN_GRID_ALPHA, factors)
        lam_max = solver.compute_lam_max(grid_penalty)
        if not lam_max:
            return np.zeros(1)
        ratio = self.lam_min_ratio or solver.get_default_lam_ratio()
        # Ridge's grid ends at a heavy penalty and its solutions are cheap, so it grows faster.
        extra_count = self.extension_count * (
            self.n_lam if alpha < MIN_GRID_ALPHA else math.ceil(self.n_lam / 4)
        )
        return lam_max * ratio ** (np.arange(self.n_lam + extra_count) / max(self.n_lam - 1, 1))

    def solve(self, sample: Sample, layout: Layout) -> Candidates:
        factors, rescaling = self.compute_penalty_factors(sample, layout, None)
        keys = [(alpha, gamma) for alpha in self.alpha for gamma in factors]
        # This computes the moments once, before the curves are solved in parallel.
        penalties = {
            key: self.make_penalty(sample, layout, key[0], factors[key[1]]) for key in keys
        }

        def solve_key(key: CurveKey) -> Curve:
            solver = choose_solver(sample, self.family, penalties[key])
            if self.lam is not None:
                return solve_curve(solver, np.asarray(self.lam), self.relax)
            lams = self._make_grid(solver, layout, key[0], factors[key[1]])
            return solve_curve(solver, lams, self.relax, may_stop=True)

        curves = parallel_map(solve_key, keys, label="Solving")
        notes = [note for curve in curves for note in curve.notes]
        if self.extension_count:
            notes.append("The default grid was extended: cv_error was still falling at its end.")
        plan = CurveSet(dict(zip(keys, curves, strict=True)), rescaling)
        coefs = stack_coefficients([curve.coefs for curve in curves])
        return Candidates(coefs, self._make_columns(plan), tuple(dict.fromkeys(notes)), plan=plan)

    def _make_columns(self, plan: CurveSet) -> dict[str, Array]:
        runs = [(*key, relax) for key in plan.curves for relax in self.relax]
        lams = [curve.lams for curve in plan.curves.values() for _ in self.relax]
        settings = dict(zip(("alpha", "gamma", "relax"), zip(*runs, strict=True), strict=True))
        columns = {
            name: np.repeat(settings[name], list(map(len, lams))) for name in self.grid_names
        }
        return columns | {"lam": np.concatenate(lams)}

    def solve_fold(self, sample: Sample, layout: Layout, full: Candidates) -> Coefficients:
        family = self.family
        if family.mean_bounds and sample.mean[-1] in family.mean_bounds:
            raise InputError(
                "There are too few cases of one class (or of counts above zero): a training "
                "fold has none. Use stratified folds, or fewer."
            )
        factors, parts = self.compute_penalty_factors(sample, layout, full.plan.rescaling)[0], []
        for (alpha, gamma), full_curve in full.plan.curves.items():
            penalty = self.make_penalty(sample, layout, alpha, factors[gamma])
            curve = solve_curve(choose_solver(sample, family, penalty), full_curve.lams, self.relax)
            if len(curve.lams) == len(full_curve.lams):
                parts.append(curve.coefs)
                continue
            if not full_curve.lams.all():
                raise InputError(
                    f"A fold has no solution at lam = 0: {curve.stopped}. Pass a positive `lam=`."
                )
            # A fold whose path ends early keeps its last model at the smaller λ values.
            nearest = np.abs(full_curve.lams[:, None] - curve.lams).argmin(axis=1)
            offsets = len(curve.lams) * np.arange(len(self.relax))
            parts.append(curve.coefs.take((offsets[:, None] + nearest).ravel()))
        return stack_coefficients(parts)

    def can_solve_stack(self, layout: Layout, full: Candidates) -> bool:
        is_penalized = self.relax == (0.0,) and full.columns["lam"].all()
        return self.family.is_least_squares and is_penalized and self.is_elastic_net(layout)

    def solve_stack(self, stack: FoldStack, layout: Layout, full: Candidates) -> Array | None:
        factors = self.compute_stacked_factors(stack, layout, full.plan.rescaling)

        def solve_key(key: CurveKey) -> Array | None:
            lams = full.plan.curves[key].lams
            penalty = self.make_penalty(stack, layout, key[0], factors[key[1]])
            descending, order = sort_lams(lams)
            slopes = solve_stacked_paths(stack, penalty, descending)
            return slopes if slopes is None or order is None else slopes[:, order]

        parts = parallel_map(solve_key, full.plan.curves)
        solved = [part for part in parts if part is not None]
        if len(solved) < len(parts):
            return None
        return solved[0] if len(solved) == 1 else np.concatenate(solved, axis=1)

    def _locate_candidate(self, candidates: Candidates, index: int) -> tuple[Curve, int]:
        """A candidate's curve, and its row among that curve's models."""
        for curve in candidates.plan.curves.values():
            if index < len(curve.coefs):
                break
            index -= len(curve.coefs)
        return curve, index

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Self:
        method = self
        for name, values in candidates.columns.items():
            method = method.restrict_grid(name, float(values[index]))
        return method

    def restrict_grid(self, setting: str, value: Any) -> Self:
        return self if setting == "size" else replace(self, **{setting: (value,)})  # type: ignore[arg-type]

    def rank_complexity(self, candidates: Candidates) -> Array:
        """A larger lam is simpler. Across curves, so is a smaller running maximum size."""
        lams, sizes, start = candidates.columns["lam"], candidates.sizes, 0
        max_sizes, steps = np.empty(len(lams)), np.empty(len(lams))
        for curve in candidates.plan.curves.values():
            for _ in self.relax:
                rows = start + np.argsort(-curve.lams, kind="stable")
                max_sizes[rows], steps[rows] = (
                    np.maximum.accumulate(sizes[rows]),
                    np.arange(len(rows)),
                )
                start += len(rows)
        return max_sizes * len(lams) + steps

    def compute_df(
        self, sample: Sample, layout: Layout, candidates: Candidates, rows: Array
    ) -> Array:
        df, start = np.empty(len(rows)), 0
        output_count = self.family.count_free_outputs(sample.output_shape)
        for (_, gamma), curve in candidates.plan.curves.items():
            is_on_curve = (start <= rows) & (rows < start + len(curve.coefs))
            curve_rows = rows[is_on_curve] - start
            relax_indices, lam_indices = np.divmod(curve_rows, len(curve.lams))
            relax = np.array(self.relax)[relax_indices]
            df[is_on_curve] = curve.compute_df(sample, self.family, curve_rows, relax)
            df[is_on_curve] += self.compute_selection_df(
                sample, candidates.plan, curve, gamma or 0.0, lam_indices, relax
            )
            start += len(curve.coefs)
        return np.minimum(df, (sample.observation_count - sample.intercept) * output_count)

    def compute_diagnostics(self, sample: Sample, candidates: Candidates) -> dict[str, Array]:
        curves = candidates.plan.curves.values()
        if not any(isinstance(curve.penalty, ConcavePenalty) for curve in curves):
            return {}
        masks = [curve.find_convex_models(sample, self.family) for curve in curves]
        return {"locally_convex": np.concatenate([np.tile(m, len(self.relax)) for m in masks])}

    def compute_selection_df(
        self,
        sample: Sample,
        plan: CurveSet,
        curve: Curve,
        gamma: float,
        lam_indices: Array,
        relax: Array,
    ) -> Array:
        """What these candidates' df have beyond the trace of their hat matrices."""
        if not relax.any():
            return np.zeros(len(relax))
        # Under adaptive weights, the threshold of selection grows as λ^(1 / (1 + γ)).
        return relax * (1 + gamma) * estimate_search_df(sample, self.family, curve, lam_indices)

    def extend_grid(self, full: Candidates, cv_error: Array) -> Self | None:
        is_fixed = self.lam is not None or self.lam_min_ratio is not None
        if is_fixed or self.extension_count == MAX_EXTENSIONS:
            return None
        best = int(np.argmin(cv_error))
        curve, row = self._locate_candidate(full, best)
        lam_index = row % len(curve.lams)
        if curve.stopped or lam_index < len(curve.lams) - 1:
            return None
        if not is_falling_at_end(cv_error[best - lam_index : best + 1]):
            return None
        return replace(self, extension_count=self.extension_count + 1)

    def describe_cv_optimum(self, full: Candidates, cv_error: Array) -> tuple[str, ...]:
        if self.lam is None:
            return ()
        best = int(cv_error.argmin())
        lam, lams = full.columns["lam"][best], self._locate_candidate(full, best)[0].lams
        if lams.min() == lams.max():
            return ()
        if lam == lams.min() > 0:
            edge, direction = "smallest", "smaller"
        elif lam == lams.max():
            edge, direction = "largest", "larger"
        else:
            return ()
        return (
            f"The least cv_error is at the {edge} lam of the given grid, {lam:g}; add "
            f"{direction} values to `lam=`.",
        )

    def make_loo_function(
        self, sample: Sample, layout: Layout, full: Candidates
    ) -> LooResidualFunction | None:
        if self.alpha != (0.0,) or any(self.relax) or sample.n < 3:
            return None
        penalty = self.make_penalty(sample, layout)
        solver = choose_solver(sample, self.family, penalty)
        if not isinstance(solver, ClosedFormRidgeSolver):
            return None
        columns = solver.included_columns
        if self.standardize and not sample.sd[columns].all():
            return None
        lams, penalty_ratios = full.columns["lam"], self.compute_loo_penalty_ratios(sample)
        return make_ridge_loo_function(
            sample, columns, penalty.l2[columns], lams, penalty_ratios, self.standardize
        )

    def get_ridge_diagonal(self, layout: Layout, weight: Array, sd: Array) -> Array | None:
        is_unconstrained = self.lower is None and self.upper is None and self.relax == (0.0,)
        is_ridge = self.alpha == (0.0,) and self.is_elastic_net(layout)
        if not is_unconstrained or not is_ridge or self.lam is None or len(self.lam) > 1:
            return None
        factors, lam_units = (
            self.get_penalty_factors(layout),
            self.compute_lam_units(weight[:, None], sd, sd)[1],
        )
        is_excluded = np.isinf(factors)
        return np.where(
            is_excluded,
            np.inf,
            np.where(is_excluded, 0, factors) * self.lam[0] * weight[:, None] * lam_units,
        )

    def get_unsupported_reason(self, model: LinearModel) -> str | None:
        if not self.is_elastic_net(model.design.layout):
            return f"it does not cover selection by {self.name}"
        rule = model.spec.rule.name
        if rule == "index" and self.lam is None:
            return f"{describe_data_dependence(model, 'lam')} on a grid made from the data"
        if rule not in ("lam", "index") and (self.lam is None or len(model.path) > 1):
            return describe_data_dependence(model, "lam")
        if self.lower is None and self.upper is None:
            return None
        penalty = self.make_penalty(model.design.sample, model.design.layout)
        if not np.isin(np.abs([penalty.lower, penalty.upper]), (0, np.inf)).all():
            return "it covers no bounds other than zero"
        is_relaxed = model.settings.get("relax", self.relax[0])
        return "it does not cover a relaxed fit with bounds" if is_relaxed else None

    def build_selection_event(self, model: LinearModel, lines: Perturbations) -> SelectionEvent:
        sample, layout, columns = model.design.sample, model.design.layout, model.columns
        method = self.fix_hyperparameters(model.path.candidates, model.index)
        penalty = method.make_penalty(sample, layout)
        strength = model.settings["lam"] * sample.total_weight
        l1_positive = np.where(penalty.upper > 0, strength * penalty.l1, np.inf)
        l1_negative = np.where(penalty.lower < 0, strength * penalty.l1, np.inf)
        if not (l1_positive + l1_negative)[penalty.lower < penalty.upper].any():
            return UnconditionalEvent()
        coefs = model.coefficients
        if method.relax != (0.0,):  # the signs are those before relaxing
            coefs = method.restrict_grid("relax", 0.0).solve(sample, layout).coefs
        ridge = strength * penalty.l2
        unshrunk = columns[ridge[columns] == 0]
        if solve_least_squares(sample, unshrunk).rank < len(unshrunk):
            raise SelectionNotReproducedError
        return LassoEvent(
            sample.r_factor,
            columns,
            np.sign(coefs.to_dense(sample.p)[0, 1 + columns]),
            lines.steps,
            l1_positive=l1_positive,
            l1_negative=l1_negative,
            ridge=ridge,
            ridge_follows_y=method.lam_scale == "glmnet",
            keep_signs=lines.keep_signs,
        )
