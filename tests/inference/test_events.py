"""Each selection event must agree with repeating the selection along the line."""

import numpy as np
import pandas as pd
import pytest

import leanfit as lf
from leanfit.fitting.selection_events import Perturbations
from leanfit.inference.estimates import ErrorModel, estimate_submodel
from leanfit.inference.events import build_selection_event, get_unsupported_reason


def make_frame(seed, n=40):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 6)) + 0.7 * rng.standard_normal((n, 1))
    frame = pd.DataFrame(X * [1, 1e3, 1, 1e-3, 1, 1] + [0, 0, 50, 0, 0, 0], columns=list("abcdef"))
    frame["g"] = rng.choice(list("pqr"), n)
    frame["w"] = rng.uniform(0.5, 2, n)
    frame["y"] = X @ [0.7, -0.5, 0.3, 0, 0, 0] + 0.7 * (frame.g == "q") + rng.standard_normal(n)
    return frame


PLAIN = "y ~ a + b + c + d + e + f"
TERMS = "y ~ a * b + c * g + poly(d, 2) + e"
ALIASED = "y ~ a + b + c + I(a + c) + I(2 * b) + e"
SELECTIONS = {
    "lasso": lambda d: lf.lasso(PLAIN, d).select(lam=0.08),
    "weighted lasso": lambda d: lf.lasso(TERMS, d, weights="w", lam=0.06).select(),
    "lasso with factors": lambda d: lf.lasso(
        PLAIN, d, penalty_factor={"e": 0, "f": np.inf, "a": 2}
    ).select(lam=0.1),
    "one-sided lasso": lambda d: lf.lasso(PLAIN, d, lower=0).select(lam=0.03),
    "relaxed lasso": lambda d: lf.lasso(PLAIN, d, relax=1).select(lam=0.08),
    "lasso on the rss scale": lambda d: lf.lasso(PLAIN + " - 1", d, lam_scale="rss").select(lam=6),
    "elastic net": lambda d: lf.elastic_net(PLAIN, d, lam_scale="mean").select(lam=0.2),
    "glmnet's elastic net": lambda d: lf.elastic_net(PLAIN, d, alpha=0.2).select(lam=0.5),
    "forward": lambda d: lf.stepwise(PLAIN, d).select(size=4),
    "forward by terms": lambda d: lf.stepwise(TERMS, d, weights="w").select(index=4),
    "forward by cp": lambda d: lf.stepwise(
        TERMS, d, criterion="cp", force_in="e", max_size=6
    ).select(index=2),
    "forward, aliased": lambda d: lf.stepwise(ALIASED, d).select(size=3),
    "subsets": lambda d: lf.best_subsets(PLAIN, d, nbest=2).select(size=3),
    "subsets by aic": lambda d: lf.best_subsets(TERMS, d, weights="w").select("aic"),
    "subsets by bic": lambda d: lf.best_subsets(PLAIN, d, force_in="f", nbest=3).select("bic"),
    "subsets by cp": lambda d: lf.best_subsets(TERMS, d, min_size=2, max_size=5).select("cp"),
    "subsets by bic_mse": lambda d: lf.best_subsets(PLAIN, d).select("bic_mse"),
    "subsets by adj_r2": lambda d: lf.best_subsets(PLAIN, d).select("adj_r2"),
    "subsets, aliased": lambda d: lf.best_subsets(ALIASED, d).select("gcv"),
}


def refit_with_response(fit, y):
    design = fit.design.with_fixed_encoding()
    design = design.take(np.arange(design.n))
    design.y[:] = y
    return fit.refit_on_design(design)


def contains_position(allowed, u):
    return bool(((allowed[:, 0] <= u) & (u <= allowed[:, 1])).any())


def make_probe_positions(allowed, margin):
    """Positions `margin` either side of every edge, and a grid."""
    edges = allowed[np.abs(allowed) < 12]
    return np.concatenate([edges - margin, edges + margin, np.linspace(-12, 12, 14)])


def refit_along_lines(fit, sigma, keep_signs=False):
    """The Fit refitted at points of each line, and whether its event holds that point."""
    estimates = estimate_submodel(fit.design, fit.columns, ErrorModel(sigma=sigma))
    event = build_selection_event(fit, Perturbations(estimates.steps, sigma, keep_signs, False))
    for line in range(len(fit.columns)):
        direction = fit.design.sample.get_centered_block(fit.columns) @ estimates.steps[:, line]
        allowed = event.compute_truncation_set(line, -13, 13)(0.0)
        assert contains_position(allowed, 0)
        for u in make_probe_positions(allowed, 1e-5):
            yield (
                refit_with_response(fit, fit.design.y + u * direction),
                contains_position(allowed, u),
            )


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize("seed", [0, 1])
def test_event_is_where_the_same_columns_are_selected(name, seed):
    fit = SELECTIONS[name](make_frame(seed))
    assert get_unsupported_reason(fit) is None
    for refit, is_allowed in refit_along_lines(fit, 0.9):
        assert np.array_equal(refit.columns, fit.columns) == is_allowed


@pytest.mark.parametrize("rule", ["aic", "cp"])
def test_criterion_event_tracks_rss_along_a_t_test_line(rule):
    frame = make_frame(3, n=25)
    fit, full = lf.best_subsets(PLAIN, frame).select(rule), lf.ols(PLAIN, frame)
    fitted, distance = full.predict(frame), 1.3
    estimates = estimate_submodel(fit.design, fit.columns, ErrorModel(sigma=full.sigma))
    event = build_selection_event(fit, Perturbations(estimates.steps, full.sigma, False, True))
    for line in range(len(fit.columns)):
        direction = fit.design.sample.get_centered_block(fit.columns) @ estimates.steps[:, line]
        allowed = event.compute_truncation_set(line, -13, 13)(distance)
        for u in make_probe_positions(allowed, 1e-5):
            left = 1 - u * (2 * distance + u) / full.df_residual
            if left > 0:
                y = fitted + u * direction + np.sqrt(left) * (frame.y - fitted)
                same = np.array_equal(refit_with_response(fit, y).columns, fit.columns)
                assert same == contains_position(allowed, u)


def test_lasso_signs_end_where_a_sign_or_the_model_changes():
    fit = SELECTIONS["lasso"](make_frame(1))
    for refit, is_allowed in refit_along_lines(fit, 1.0, keep_signs=True):
        assert np.sign(refit.coef[1:]).equals(np.sign(fit.coef[1:])) == is_allowed


@pytest.mark.parametrize("method", ["lasso", "forward"])
def test_events_with_more_columns_than_rows(method):
    rng = np.random.default_rng(5)
    X = rng.standard_normal((30, 60))
    y = X[:, :8] @ np.linspace(3, 1.5, 8) + 0.3 * rng.standard_normal(30)
    fit = lf.lasso(X, y).select(lam=1.0) if method == "lasso" else lf.stepwise(X, y).select(size=9)
    for refit, is_allowed in refit_along_lines(fit, 1.0):
        assert np.array_equal(refit.columns, fit.columns) == is_allowed
