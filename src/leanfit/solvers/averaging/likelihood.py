"""Maximum-likelihood fits of listed models, for any family with one linear predictor."""

import numpy as np

from leanfit.families import Family
from leanfit.families.base import RowLikelihood
from leanfit.runtime.arrays import EPS, Array
from leanfit.solvers.averaging.chain import CallbackChain, Chain
from leanfit.solvers.averaging.fitter import ModelFits, ModelFitter
from leanfit.solvers.averaging.space import ModelSpace
from leanfit.solvers.glm import solve_glm
from leanfit.solvers.submodels.batch_newton import compute_etas
from leanfit.solvers.submodels.fitter import SubmodelFits, SubmodelFitter, WarmStart
from leanfit.solvers.subsets.problem import SubsetProblem

_MAX_REFERENCE_COLUMNS = 64
_MIN_THREADED_ROWS = 5000  # smaller fits mostly hold the GIL


class LikelihoodFitter(ModelFitter):
    max_auto_work, max_work = 2.0**15, 2.0**20
    default_step_count = 40_000

    def __init__(
        self, problem: SubsetProblem, space: ModelSpace, log_priors: Array, family: Family
    ) -> None:
        super().__init__(problem, space)
        self.log_priors, self.fitter = log_priors, SubmodelFitter(problem, family)
        self.has_threaded_chains = problem.sample.n >= _MIN_THREADED_ROWS
        self._shared_log_weights: dict[bytes, float] = {}
        self._profiled_family = family.profile_parameters(self.fitter.y, self.fitter.weights)
        self._full_fit = None
        if self.fitter.is_regular and problem.p <= _MAX_REFERENCE_COLUMNS:
            fit = self.fitter.fit_models(np.arange(problem.p)[None], [None])
            self._full_fit = None if self.fitter.may_diverge(fit)[0] else fit

    def fit_models(self, models: Array) -> ModelFits:
        (count, size), fitter = models.shape, self.fitter
        deviances, (estimates, variances) = np.empty(count), np.zeros((2, count, size + 1))
        batch_size = fitter.get_batch_size(size)
        for start in range(0, count, batch_size):
            batch = models[start : start + batch_size]
            fits = fitter.fit_models(batch, self._list_warm_starts(batch))
            deviances[start : start + batch_size] = fits.deviances
            if (rows := np.flatnonzero(~np.isnan(fits.deviances))).size:
                fits = fits.take(rows)
                estimates[start + rows], variances[start + rows] = self._compute_estimates(fits)
                self._record_separation(batch[rows[fitter.may_diverge(fits)]])
        return ModelFits(self._compute_log_weights(deviances, size), estimates, variances)

    def create_chain(self, generator: np.random.Generator) -> Chain:
        # Rounding depends on the warm start, so only chains that run in sequence share a cache.
        cache = {} if self.has_threaded_chains else self._shared_log_weights
        start: WarmStart | None = None

        def compute_log_weight(model: Array) -> float:
            nonlocal start
            if (key := model.tobytes()) not in cache:
                fit = self.fitter.fit_models(model[None], [start])
                cache[key] = float(self._compute_log_weights(fit.deviances, len(model))[0])
                start = fit.get_warm_start(0) if fit.is_regular[0] else None
            return cache[key]

        return CallbackChain(self.space, generator, compute_log_weight)

    def _list_warm_starts(self, models: Array) -> list[WarmStart | None]:
        """Each model's optimum in the quadratic approximation at the full model."""
        if (full := self._full_fit) is None:
            return [None] * len(models)
        indices, information = self.fitter.append_intercept(models), full.informations[0]
        blocks = information[indices[:, :, None], indices[:, None]]
        coefs = np.linalg.solve(blocks, (information @ full.coefs[0])[indices, None])
        return [*map(WarmStart, indices, coefs[..., 0], strict=True)]

    def _record_separation(self, suspects: Array) -> None:
        """Only the smallest separated model is reported, so no larger one is tested."""
        problem = self.problem
        for model in suspects:
            key = len(model), model.tolist()
            if all(key < (len(other), other.tolist()) for other in self.separated_models):
                columns = np.sort(problem.sample_columns[model])
                if solve_glm(problem.sample, self.fitter.family, columns).is_diverging.any():
                    self.separated_models.append(model)

    def _compute_log_weights(self, deviances: Array, size: int) -> Array:
        y, weights, is_dependent = self.fitter.y, self.fitter.weights, np.isnan(deviances)
        values = self._profiled_family.compute_log_likelihood(np.nan_to_num(deviances), y, weights)
        return np.where(is_dependent, -np.inf, values + self.log_priors[size])

    def _compute_estimates(self, fits: SubmodelFits) -> tuple[Array, Array]:
        """The slopes and then the intercept in original units, and their variances."""
        fitter, likelihood, (count, width) = self.fitter, self.fitter.likelihood, fits.coefs.shape
        size, scales = width - fitter.intercept_count, fitter.scales[fits.indices]
        transforms = np.zeros((count, size + 1, width))
        transforms[:, -1] = -fitter.intercept_count * fitter.centers[fits.indices] * scales
        transforms[:, range(width), range(width)] = scales
        estimates, columns = np.matvec(transforms, fits.coefs), fitter.gather_columns(fits.indices)
        etas = compute_etas(columns, fits.coefs, fitter.offset)
        for row in np.flatnonzero(~fits.is_regular):
            scaling = fitter.build_orthonormal_scaling(fits.indices[row])
            columns[row], transforms[row] = scaling.T @ columns[row], transforms[row] @ scaling
        if isinstance(likelihood, RowLikelihood):
            family = likelihood.family
            weights = fitter.weights * family.compute_fisher_weights(
                family.apply_inverse_link(etas)
            )
            informations = (columns * weights[..., None, :]) @ columns.mT
        else:
            informations = np.array(
                [*map(likelihood.compute_expected_information, columns.mT, etas, strict=True)]
            )
        values, vectors = np.linalg.eigh(informations)
        floors = EPS * values.max(axis=1, initial=EPS, keepdims=True)  # for separated models
        variances = np.matvec((transforms @ vectors) ** 2, 1 / np.maximum(values, floors))
        return estimates, variances * self._compute_dispersion(etas, width)

    def _compute_dispersion(self, etas: Array, rank: int) -> Array:
        """Pearson's estimate if the family has one, of shape ([models,] 1)."""
        family, y, weights = self.fitter.family, self.fitter.y, self.fitter.weights
        if not family.has_dispersion:
            return np.ones(1)
        mean = family.apply_inverse_link(etas)
        pearson = (y - mean) ** 2 / family.compute_variance(mean) @ weights[:, None]
        return np.asarray(pearson / (self.problem.sample.observation_count - rank))
