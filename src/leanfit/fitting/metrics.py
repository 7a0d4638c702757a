"""The scores of one model on held-out rows."""

import numpy as np

from leanfit.data.design import Design
from leanfit.families.scorers import AreaUnderCurve, Concordance, make_scorer
from leanfit.runtime.arrays import Array


def compute_design_metrics(design: Design, eta: Array) -> dict[str, float]:
    """Each loss of the design's family, from linear predictors without the offset."""
    family, y, weights = design.family, design.y, design.weights
    if design.offset is not None:
        eta = (eta.T + design.offset).T
    metrics: dict[str, float] = {"n": design.n, "n_dropped": design.n_dropped}
    for name in family.scorer_names:
        scorer = make_scorer(name, family)
        if not isinstance(scorer, AreaUnderCurve | Concordance):
            metrics[name] = float(scorer.score_fold(y, eta[:, None], weights)[0])
        elif np.ptp(y, axis=0).any():
            metrics[name] = float(1 - scorer.score_fold(y, eta[:, None], weights)[0])
        else:
            metrics[name] = np.nan

    def compute_explained_share(name: str) -> float:
        if (y == y[0]).all() or (family.is_survival and not family.summarize_response(y).any()):
            return np.nan
        null_eta = _compute_null_predictor(design)[:, None]
        return float(
            1 - metrics[name] / make_scorer(name, family).score_fold(y, null_eta, weights)[0]
        )

    if "mse" in metrics:
        metrics |= {"rmse": metrics["mse"] ** 0.5, "r2": compute_explained_share("mse")}
    if "deviance" in metrics:
        metrics["deviance_explained"] = compute_explained_share("deviance")
    return metrics


def _compute_null_predictor(design: Design) -> Array:
    """The linear predictor at these rows' own mean."""
    y = design.y
    if design.family.is_survival:
        return np.zeros(len(y))
    mean = y[0] + np.average(y - y[0], axis=0, weights=design.weights)
    return np.broadcast_to(design.family.apply_link(mean), y.shape)
