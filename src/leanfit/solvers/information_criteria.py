"""The penalties of the information criteria, which tables and searches share."""

import numpy as np

from leanfit.runtime.arrays import Array

INFORMATION_CRITERIA = ("aic", "aicc", "bic", "ebic")


def compute_penalty(criterion: str, n: int, parameter_counts: Array, p: int, sizes: Array) -> Array:
    """What `criterion` adds to -2 log likelihood, for models of `sizes` among `p` columns."""
    penalty: Array = parameter_counts * (2.0 if criterion in ("aic", "aicc") else np.log(n))
    if criterion == "aicc":
        return penalty * compute_small_sample_factor(n, parameter_counts)
    if criterion == "ebic":
        log_factorials = np.append(0, np.log(np.arange(1, p + 1)).cumsum())
        penalty += 2 * (log_factorials[p] - log_factorials[sizes] - log_factorials[p - sizes])
    return penalty


def compute_small_sample_factor(n: int, parameter_counts: Array) -> Array:
    """n / (n - K - 1), the ratio of AICc's penalty to AIC's; NaN where that is not positive."""
    denominators = n - parameter_counts - 1
    return n / np.where(denominators > 0, denominators, np.nan)
