"""PoSI: intervals that hold in every submodel at once, and so after any search."""

import numpy as np

from leanfit.fitting.linear_model import LinearModel
from leanfit.inference.error_models import make_reference_error_model
from leanfit.inference.estimates import estimate_submodel
from leanfit.inference.request import InferenceRequest
from leanfit.inference.result import Inference, build_inference_result
from leanfit.solvers.least_squares import compute_rounding_noise, solve_least_squares
from leanfit.solvers.sample import Sample
from leanfit.solvers.selective import posi


def infer_posi(fit: LinearModel, request: InferenceRequest) -> Inference:
    sample, level = fit.design.sample, request.level
    errors = make_reference_error_model(fit.design, request)
    estimates = estimate_submodel(fit.design, fit.columns, errors)
    max_size = getattr(fit.spec.method, "max_size", None)
    max_size = sample.p if max_size is None else max(max_size, len(fit.columns), 1)
    distribution = _make_distribution(sample, max_size, errors.df, request)
    constant = distribution.compute_constant(level)
    error = distribution.compute_constant_error(constant)
    scheffe, bonferroni = (
        distribution.compute_scheffe_constant(level),
        distribution.compute_bonferroni_constant(level),
    )

    origin = "an upper bound: too many submodels to list"
    if distribution.simulated:
        origin = f"Monte Carlo error {error:.2g} from {len(distribution.cosines):,} draws"
    scope = f" of up to {max_size} columns" if max_size < sample.p else ""
    return build_inference_result(
        fit,
        fit.design,
        request,
        errors,
        estimates,
        estimates.make_wald_table(level, distribution),
        "posi",
        f"PoSI intervals hold in every submodel{scope} at once, however one was chosen.",
        f"The constant is {constant:.4g} ({origin}). "
        f"Scheffé's is {scheffe:.4g} and Bonferroni's {bonferroni:.4g}.",
        is_simultaneous=True,
        constant=constant,
        constant_error=error,
        scheffe=scheffe,
        bonferroni=bonferroni,
    )


def _make_distribution(
    sample: Sample, max_size: int, df: float, request: InferenceRequest
) -> posi.PosiDistribution:
    usable = np.flatnonzero(sample.rms[:-1])
    if len(usable) < 2:
        return posi.bound_distribution(1, 1, 1, df)
    solution = solve_least_squares(sample)
    if not posi.can_enumerate_submodels(len(usable), solution.rank, max_size):
        return posi.bound_distribution(len(usable), solution.rank, max_size, df)
    basis = np.linalg.qr(sample.r_factor[:, solution.kept])[0]
    columns, noise = basis.T @ sample.r_factor[:, usable], compute_rounding_noise(sample)[usable]
    return posi.simulate_distribution(columns, noise, max_size, df, request.draws, request.seed)
