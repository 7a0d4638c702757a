"""Which candidate of a path a rule selects."""

from dataclasses import replace
from typing import Any

import numpy as np

from leanfit.data.frames import as_frame
from leanfit.data.read_options import apply_read_options
from leanfit.data.sources import is_path
from leanfit.errors import InputError, check_choice, check_count, check_number, format_list
from leanfit.fitting.criteria import VARIANCE_CRITERIA, is_nearly_underdetermined
from leanfit.fitting.display import format_cell
from leanfit.fitting.path import CandidatePath
from leanfit.fitting.spec import CRITERIA, CV_RULES, SelectionRule
from leanfit.runtime.arrays import Array
from leanfit.solvers.information_criteria import compute_penalty, compute_small_sample_factor

_TIE_TOLERANCE = 1e-12


def make_rule(path: CandidatePath, name: str | None, keywords: dict[str, Any]) -> SelectionRule:
    """Check the arguments of `select`."""
    method = path.spec.method
    given = {key: value for key, value in keywords.items() if value is not None}
    for key in given:
        if key not in ("size", "index", "validation", *method.hyperparameters):
            raise InputError(f"A {method.name} path has no {key} to select by.")
    curve_names = method.hyperparameters[:-1]
    curve = {key: check_number(key, given.pop(key)) for key in curve_names if key in given}
    if len(given) > (1 if name is None else 0):
        raise InputError(
            "select takes one rule: a name, size, lam, components, index or validation."
        )
    if not given:
        if name is None and not path.cv and len(path) == 1:
            return SelectionRule("index", 0, curve)
        return SelectionRule(_check_criterion(path, name), None, curve)
    ((key, value),) = given.items()
    if key == "validation":
        if is_path(value):  # read once, since every refit scores these rows again
            value = as_frame(apply_read_options(value, path.read_options, path.encoding))
        return SelectionRule(key, value.copy() if hasattr(value, "copy") else value, curve)
    offered = path.get_values(key)
    if offered.dtype.kind == "f":  # a continuous hyperparameter can be solved at any value
        for other in curve_names:
            if other not in curve and len(set(path.get_values(other))) > 1:
                raise InputError(f"This path has several values of {other}; give one beside {key}.")
        return SelectionRule(key, check_number(key, value, 0), curve)
    if key == "index" and isinstance(value, int | np.integer) and -len(path) <= value < 0:
        value += len(path)
    if (value := check_count(key, value)) not in offered:
        raise InputError(
            f"No candidate has {key} = {value}; there are {format_list(np.unique(offered), 25)}."
        )
    return SelectionRule(key, value, curve)


def _check_criterion(path: CandidatePath, name: str | None) -> str:
    if name is None and path.cv:
        return "cv"
    if name in ("r2", "rss", "deviance"):
        raise InputError(
            f"Training {name} always favours the largest model, so it cannot select one. "
            f"Use one of {', '.join(CRITERIA)}."
        )
    if name in CV_RULES and not path.cv:
        raise InputError(f"select({name!r}) needs cross-validation; make the path with `cv=10`.")
    return check_choice("The rule", name, CRITERIA)


def apply_rule[P: CandidatePath](path: P, rule: SelectionRule) -> tuple[P, int]:
    """The selected candidate's path and index. A value off the grid is solved on a new path."""
    index, spec = find_selected_index(path, rule), replace(path.spec, rule=rule)
    is_continuous = spec.is_fixed_by_value and isinstance(rule.value, float)
    if not is_continuous or path.get_values(rule.name)[index] == rule.value:
        return path, index
    design, method = path.design, spec.restrict_to_rule().method
    design.check_unchanged()
    candidates = method.solve(design.sample, design.layout)
    path = replace(path, spec=replace(spec, method=method), candidates=candidates, cv=None)
    return path, find_selected_index(path, rule)


def find_selected_index(path: CandidatePath, rule: SelectionRule) -> int:
    """On other rows a size or an index may not exist; the nearest one below it is then used."""
    allowed = _find_curve_candidates(path, rule)
    if rule.name not in (*CRITERIA, "validation"):
        values = path.get_values(rule.name)
        reachable = values[allowed & (values <= rule.value)]
        allowed &= values == (reachable.max() if len(reachable) else values[allowed].min())
        rows = np.flatnonzero(allowed)
        if len(rows) > 1 and path.design.family.parameters:  # each model has its own values
            table = path.compute_criteria(rows)
            return int(rows[np.argmin(table["aic"] - 2 * table["df"])])
        return int(rows[0] if len(rows) == 1 else rows[np.argmin(path.training_loss[rows])])

    scores = np.where(allowed, _get_scores(path, rule), np.nan)
    if np.isnan(scores).all():
        raise InputError(_describe_undefined_criterion(rule.name))
    if needs_small_sample_correction(path, rule):
        scores += _compute_small_sample_correction(path, rule.name)
        if np.isnan(scores).all():
            raise InputError(_describe_undefined_criterion(rule.name))
    best = int(np.nanargmin(scores))
    tolerance = _TIE_TOLERANCE * abs(scores[best])
    margin = np.nan_to_num(path.cv.se[best]) if rule.name == "1se" and path.cv else 0
    tied = np.flatnonzero(scores <= scores[best] + tolerance + margin)
    if len(tied) == 1:
        return best
    complexity = path.spec.method.rank_complexity(path.candidates)[tied]
    simplest = tied[complexity == complexity.min()]
    return int(simplest[np.argmax(scores[simplest] <= scores[simplest].min() + tolerance)])


def _find_curve_candidates(path: CandidatePath, rule: SelectionRule) -> Array:
    allowed = np.ones(len(path), bool)
    for name, value in rule.curve.items():
        allowed &= path.get_values(name) == value
        if not allowed.any():
            offered = format_list(map(format_cell, np.unique(path.get_values(name))))
            raise InputError(f"No candidate has {name} = {value:g}; there are {offered}.")
    return allowed


def needs_small_sample_correction(path: CandidatePath, rule: SelectionRule) -> bool:
    """Whether the criterion is least near saturation, where the likelihood has no upper bound."""
    sample = path.design.sample
    if rule.name not in ("aic", "bic", "ebic") or path.spec.sigma is not None:
        return False
    if not is_nearly_underdetermined(sample):
        return False
    scores = np.where(_find_curve_candidates(path, rule), path.criteria[rule.name], np.nan)
    df = path.criteria["df"][np.nanargmin(scores)]
    return bool(2 * (df + sample.intercept) > sample.observation_count)


def _compute_small_sample_correction(path: CandidatePath, criterion: str) -> Array:
    """The increase in the penalty when it is scaled as AICc scales that of AIC."""
    sample, sizes = path.design.sample, path.candidates.sizes
    n = sample.observation_count
    counts = path.criteria["df"] + sample.intercept + path.design.family.is_least_squares
    penalty = compute_penalty(criterion, n, counts, sample.p, sizes)
    return np.asarray(penalty * (compute_small_sample_factor(n, counts) - 1))


def _get_scores(path: CandidatePath, rule: SelectionRule) -> Array:
    if rule.name in CV_RULES and path.cv:
        return path.cv.error
    if rule.name == "validation":
        return path.validation_error(rule.value)
    if rule.name not in path.criteria:
        raise InputError(
            f"{rule.name} is defined for squared error only; use cv, aic, aicc, bic or ebic."
        )
    has_unknown_variance = path.design.family.is_least_squares and path.spec.sigma is None
    if rule.name in ("aic", "bic") and has_unknown_variance and path.is_underdetermined:
        sample = path.design.sample
        raise InputError(
            f"With {sample.p:,} columns and {sample.observation_count:,} rows, {rule.name} cannot "
            "estimate the error variance and favors the largest models. Select by "
            "cross-validation (`cv=10`), 'ebic' or 'aicc', or give `sigma=`."
        )
    return -path.criteria[rule.name] if rule.name == "adj_r2" else path.criteria[rule.name]


def _describe_undefined_criterion(name: str) -> str:
    if name in VARIANCE_CRITERIA:
        return (
            f"{name} needs the error variance, but the full model leaves no residual degrees of "
            "freedom. Give `sigma=`, or select by cross-validation."
        )
    return f"{name} is undefined here: every candidate is saturated. Select by cross-validation."
