"""Local regression.

`univariate` and, for several predictors, `direct` form each neighborhood's weighted sums, and
`local_fit` solves for the fits. `multivariate` chooses between `direct` and `interpolation`.
`spans` searches for the span.
"""

import numpy as np

from leanfit.errors import InputError
from leanfit.runtime.arrays import Array
from leanfit.solvers.loess.local_fit import LocalFits, count_terms
from leanfit.solvers.loess.multivariate import MultivariateLoess
from leanfit.solvers.loess.univariate import UnivariateLoess

# In multiples of a predictor's range. Farther out, rounding makes all the distances equal.
MAX_EXTRAPOLATION = 1e10


def count_neighbors(n: int, span: float) -> int:
    """floor(n × span), with a tolerance so that a product like 100 × 0.29 is not rounded down."""
    return min(n, int(n * span + 1e-5))


class LoessSurface:
    """The training rows, preprocessed for local polynomial fits at any target and span."""

    def __init__(self, X: Array, y: Array, weights: Array, degree: int, tolerance: float) -> None:
        self.n, predictors = X.shape
        self.degree, self.term_count = degree, count_terms(predictors, degree)
        self.X, self.y, self.weights, self.tolerance = X, y, weights, tolerance
        self.y_center = float(np.clip(y.mean(), y.min(), y.max()))  # exact for a constant y
        self.max_weight = float(weights.max())
        rows = X, y - self.y_center, weights / self.max_weight, degree
        self.evaluator = (
            UnivariateLoess(*rows) if predictors == 1 else MultivariateLoess(*rows, tolerance)
        )

    def evaluate_at(
        self,
        targets: Array | None,
        spans: Array,
        variance: bool = False,
        left_out: int = 0,
    ) -> LocalFits:
        """Arrays of spans × targets; `targets=None` evaluates at the training rows.

        With `left_out=1`, a row's neighborhood is the one it would have among the other rows.
        """
        n = self.n - left_out
        counts = np.array([count_neighbors(n, span) for span in spans])
        if counts.min() <= self.term_count:  # the farthest neighbor has weight 0
            precision = 10 ** len(str(n))
            min_span = np.ceil(precision * (self.term_count + 1) / n) / precision
            remedy = f"a span of at least {min_span:g}" if min_span <= 1 else "more rows"
            raise InputError(
                f"`span={spans.min():g}` takes {counts.min()} of {n} training rows, but a local "
                f"fit of degree {self.degree} needs {self.term_count + 1}. Use {remedy}"
                + (" or a lower degree." if self.degree else ".")
            )
        if targets is not None:
            if not len(targets):
                return LocalFits(*np.empty((3, len(spans), 0)))
            self._check_extrapolation(targets)
        radius_factors = np.sqrt(np.maximum(spans, 1.0))
        results = self.evaluator.fit_targets(targets, counts + left_out, radius_factors, variance)
        results[0] += self.y_center
        results[1:] /= self.max_weight
        return LocalFits(results[0], results[1], results[2] if variance else np.empty(0))

    def is_interpolated(self, span: float) -> bool:
        counts = np.array([count_neighbors(self.n, span)])
        return isinstance(self.evaluator, MultivariateLoess) and bool(
            self.evaluator.find_interpolated_spans(counts)[0]
        )

    def _check_extrapolation(self, targets: Array) -> None:
        for values, target_values in zip(self.X.T, targets.T, strict=True):
            low, high = values.min(), values.max()
            distance = max(low - target_values.min(), target_values.max() - high)
            if distance > MAX_EXTRAPOLATION * (high - low) > 0:
                raise InputError(
                    f"Loess cannot predict {distance:.3g} beyond a predictor's training range of "
                    f"{low:g} to {high:g}; the limit is {MAX_EXTRAPOLATION:g} times that range. "
                    "Remove that row, or transform the predictor."
                )
