"""The adaptive lasso: penalty factors from an initial fit, which every fold repeats."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leanfit.data.folds.temporal import find_block_starts, make_forward_repeats
from leanfit.data.layout import Layout
from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.families.scorers import make_scorer
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.method import Candidates
from leanfit.fitting.scoring import CVSplits, solve_and_score
from leanfit.methods.penalized.curves import Curve
from leanfit.methods.penalized.method import CurveSet, PenalizedRegression
from leanfit.methods.penalized.nested_ridge import tune_stacked_ridge
from leanfit.methods.penalized.selection_df import compute_reweighting_df
from leanfit.penalties import ElasticNetPenalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import Coefficients, stack_coefficients
from leanfit.solvers.dispatch import choose_solver
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.sample import Sample, TrainTestPair
lazy from leanfit.solvers.grouped.basis import compute_group_norms
lazy from leanfit.solvers.grouped.curvature import compute_group_reweighting_df

_INNER_FOLDS = 10


@dataclass(frozen=True, eq=False)
class InitialFit:
    coefs: Coefficients
    ridge: Array  # the diagonal Hessian of its penalty, on the scale of the total weight
    unit: float  # the largest standardized coefficient
    means: dict[float, float]  # of the penalty factors before rescaling, by gamma


@dataclass(frozen=True, eq=False)
class AdaptiveLasso(PenalizedRegression):
    init: str = "ridge"
    gamma: tuple[float, ...] = (1.0,)
    seed: int = 0
    rescaling: InitialFit | None = None  # of the fit whose λ is held, so that λ keeps its meaning

    @property
    def has_inner_cv(self) -> bool:
        return self.init != "ols"

    def compute_penalty_factors(
        self, sample: Sample, layout: Layout, rescaling: Any
    ) -> tuple[dict[Any, Array], Any]:
        given, rescaling = self.get_penalty_factors(layout), rescaling or self.rescaling
        initial, initial_ridge = self._fit_initial_model(sample, layout)
        slopes = np.abs(initial.to_dense(sample.p)[0, 1:])
        sizes = np.hypot.reduce(slopes, axis=1) if sample.output_shape else slopes
        sizes *= sample.rms[:-1]
        if groups := self.get_column_groups(layout):
            norms, ranks = compute_group_norms(sample, groups.indices, initial)
            sizes = norms[0, groups.indices] / np.sqrt(np.maximum(ranks[groups.indices], 1))
        # Sizes are relative to the largest, so that y's unit cannot make a power overflow.
        unit: float = rescaling.unit if rescaling else sizes.max(initial=0) or 1
        means: dict[float, float] = rescaling.means if rescaling else {}
        factors = {}
        for gamma in self.gamma:
            raw = _compute_raw_factors(given, sizes / unit, gamma)
            if rescaling is None:
                finite = raw[np.isfinite(raw)]
                means[gamma] = finite.mean() if finite.any() else 1
            factors[gamma] = raw / means[gamma]
        return factors, InitialFit(initial, initial_ridge, unit, means)

    def compute_stacked_factors(
        self, stack: FoldStack, layout: Layout, rescaling: Any
    ) -> dict[Any, Array]:
        given, slopes = self.get_penalty_factors(layout), None
        is_unconstrained = given.all() and self.lower is None and self.upper is None
        if self.init == "ridge" and is_unconstrained and len(stack.sample.parts) > 2:
            slopes = tune_stacked_ridge(self._make_initial_method(), stack, layout)
        if slopes is None:
            pairs = stack.sample.iterate_part_pairs()
            fits = stack_coefficients(
                [self._fit_initial_model(train, layout)[0] for train, _ in pairs]
            )
            slopes = fits.to_dense(stack.sample.p)[:, 1:]
        sizes = np.abs(slopes) * stack.rms[:, :-1] / rescaling.unit
        return {g: _compute_raw_factors(given, sizes, g) / rescaling.means[g] for g in self.gamma}

    def fix_hyperparameters(self, candidates: Candidates, index: int) -> Self:
        method = super().fix_hyperparameters(candidates, index)
        return replace(method, rescaling=candidates.plan.rescaling)

    def compute_selection_df(
        self,
        sample: Sample,
        plan: CurveSet,
        curve: Curve,
        gamma: float,
        lam_indices: Array,
        relax: Array,
    ) -> Array:
        df = super().compute_selection_df(sample, plan, curve, gamma, lam_indices, relax)
        has_vector_response = (
            not sample.in_memory or sample.data.y.ndim == 1 or self.family.is_survival
        )
        is_single_output = curve.coefs.slopes.ndim == 2 and has_vector_response
        initial = plan.rescaling
        if curve.penalty.acts_on_norms and len(lam_indices):
            solver = choose_solver(sample, self.family, curve.penalty)
            models, lams = curve.penalized_coefs.take(lam_indices), curve.lams[lam_indices]
            ridge = initial.ridge / sample.total_weight
            divergence = compute_group_reweighting_df(solver, models, lams, initial.coefs, ridge)
        elif is_single_output and isinstance(curve.penalty, ElasticNetPenalty):
            divergence = compute_reweighting_df(
                sample, self.family, curve, lam_indices, initial.coefs, initial.ridge
            )
        else:
            return df
        return np.asarray(df + (1 - relax) * gamma * divergence)

    def _make_initial_method(self) -> PenalizedRegression:
        return PenalizedRegression(
            self.init,
            alpha=(float(self.init != "ridge"),),
            lam=None if self.has_inner_cv else (0.0,),
            penalty_factor=self.penalty_factor,
            lower=self.lower,
            upper=self.upper,
            family=self.family,
            group_outputs=self.group_outputs,
            by_term=self.by_term,
            column_groups=self.column_groups,
        )

    def _fit_initial_model(self, sample: Sample, layout: Layout) -> tuple[Coefficients, Array]:
        """The `coefs` and `ridge` of an InitialFit."""
        initial_method = self._make_initial_method()
        if not self.has_inner_cv:
            if np.count_nonzero(sample.rms[:-1]) + sample.intercept > sample.observation_count:
                raise InputError("`init='ols'` needs more rows than columns; use `init='ridge'`.")
            coefs = initial_method.solve(sample, layout).coefs
            return coefs.drop_zero_columns(), np.zeros(sample.p)
        whole, splits = self._make_inner_splits(sample)
        scorer = make_scorer(None, self._fit_scoring_family(sample))
        path, scores = solve_and_score(initial_method, whole, layout, splits, scorer)
        best, (curve,) = int(np.argmin(scores.error)), path.plan.curves.values()
        ridge = sample.total_weight * curve.lams[best] * curve.penalty.l2
        return path.coefs.take([best]).drop_zero_columns(), ridge

    def _fit_scoring_family(self, sample: Sample) -> Family:
        if not self.family.parameters:
            return self.family
        data, rows = sample.data, sample.rows
        offset = None if data.offset is None else data.offset[rows]
        return self.family.fit_to_response(data.y[rows], data.weights[rows], offset)

    def _make_inner_splits(self, sample: Sample) -> tuple[Sample, CVSplits]:
        """Use the sample's own parts, or else folds that respect its units and times."""
        if len(sample.parts) > 1:
            return sample, CVSplits.from_parts(sample)
        data, rows = sample.data, sample.rows
        units = _renumber_values(rows if data.units is None else data.units[rows])
        times = None if data.times is None else _renumber_values(data.times[rows])
        if len(rows) < 2:
            raise InputError("The adaptive lasso needs at least 2 rows to tune its initial fit.")
        # A training fold may hold a single cluster or period, and only its rows can be divided.
        if not units.any():
            units = np.arange(len(rows))
        if times is not None and times.any():
            starts = find_block_starts(times.max() + 1, min(_INNER_FOLDS, times.max()))
            (repeat,) = make_forward_repeats(times, units, starts, self.seed)

            def iterate_pairs() -> Iterator[TrainTestPair]:
                for fold, test in enumerate(repeat.test_rows):
                    yield sample.make_pair(rows[repeat.get_train_rows(fold)], rows[test])

            return sample, CVSplits([repeat.k], iterate_pairs)
        order = np.random.default_rng(self.seed).permutation(units.max() + 1)
        if not self.family.is_least_squares:
            y = data.y if data.y_summary is None else data.y_summary
            means = np.bincount(units, y[rows]) / np.bincount(units)
            order = order[np.argsort(means[order], kind="stable")]
        k = min(_INNER_FOLDS, len(order))
        folds = (np.argsort(order) % k)[units]
        whole, _ = sample.split_groups([rows[folds == fold] for fold in range(k)])
        return whole, CVSplits.from_parts(whole)

    def get_unsupported_reason(self, model: LinearModel) -> str:
        return f"it does not cover selection by {self.name}"

    def make_loo_function(self, sample: Sample, layout: Layout, full: Candidates) -> None:
        return None


def _compute_raw_factors(given: Array, sizes: Array, gamma: float) -> Array:
    """`given / sizes**gamma`. A size of 0 excludes a column, unless it is unpenalized."""
    factors = given * (1 / np.where(sizes, sizes, 1)) ** gamma
    return np.where((sizes > 0) | (given == 0), factors, np.inf)


def _renumber_values(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]
