"""The computation of a report: every suitable method, ranked by nested cross-validation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leanfit.api import folds as folds_api
from leanfit.api.validation import compare
from leanfit.data.design import Design
from leanfit.data.folds import Folds, LabeledFolds, ShuffledFolds, SklearnSplitter, as_folds
from leanfit.data.frames import as_frame
from leanfit.data.options import DataOptions
from leanfit.data.types import CVArgument, DataOrY, FormulaOrX
from leanfit.errors import ConvergenceError, InputError
from leanfit.families.scorers import make_scorer
from leanfit.reports.method_selection import MethodCall, Workload, select_methods
from leanfit.reports.preparation import PreparedData, ReportRequest, prepare_data
from leanfit.reports.ranking import Ranking
from leanfit.reports.script import (
    Script,
    ScriptCall,
    ScriptVariable,
    evaluate_expression,
    format_expression,
)
from leanfit.results.fit import Fit
from leanfit.runtime.deferral import run_with_parallel_compilation
from leanfit.runtime.threads import progress_bar
from leanfit.validation.comparison import Comparison
from leanfit.validation.cross_validation import evaluate_model

_MAX_NESTED_SPLITS = 20


@dataclass(frozen=True, eq=False)
class Analysis:
    data: PreparedData
    ranking: Ranking
    left_out: dict[str, str]
    code: str  # defines `fits` and `comparison`
    seed: int

    @property
    def design(self) -> Design:
        return self.data.design

    @property
    def examined(self) -> str:
        """The model for checks and intervals. The baseline has no coefficient to examine, so the
        unpenalized fit of all the columns replaces it where there is one.
        """
        ranking = self.ranking
        if ranking.beats_baseline:
            return ranking.recommended
        names = (name for name, fit in ranking.fits.items() if not fit.spec.method.is_selective)
        return next((name for name in names if name != ranking.baseline), ranking.baseline)


def run_analysis(
    x: FormulaOrX,
    data: DataOrY,
    request: ReportRequest,
    options: DataOptions,
    cv: CVArgument,
    source: str | None,
) -> Analysis:
    script, folds = Script(), as_folds(cv, request.seed)
    if isinstance(x, str):
        table = as_frame(script.define_table("data", data, source).value)
        inputs = [x, ScriptVariable("data", table)]
    else:
        inputs = [script.define_table("X", x, source), script.add_argument("y", data)]
    x, data = map(evaluate_expression, inputs)
    prepared = prepare_data(x, data, request, folds.add_implied_options(options), folds.columns)
    design = prepared.design
    if not design.layout.columns:
        raise InputError("The model has no predictors, so there is nothing to compare.")
    if isinstance(x, str):
        inputs[0] = script.define_variable("formula", design.encoding.formula.text)
    shared = _collect_shared_keywords(script, design, request)
    scorer = make_scorer(request.loss, design.family)
    repeats, outer = design.draw_repeats(folds), script.add_argument("cv", cv)
    training_sizes = [
        len(repeat.get_train_rows(fold)) for repeat in repeats for fold in range(repeat.k)
    ]
    workload = Workload(design, len(training_sizes), min(training_sizes))
    inner, inner_count = _choose_inner_folds(folds, outer, workload, request.seed)
    inner = script.define_variable("inner", inner)
    tuning = _omit_defaults(loss=(request.loss, None), seed=(request.seed, 0))
    methods, left_out = select_methods(workload, inner_count, request)

    results, sources, baseline = {}, {}, methods[0].name
    failures: dict[str, str] = {}
    fit_share = 1 / (workload.split_count + 1)  # of a method's work, the rest being the folds'

    @contextmanager
    def record_failure(method: MethodCall) -> Iterator[None]:
        try:
            yield
        except (InputError, ConvergenceError) as error:
            if method.name == baseline:
                raise
            failures[method.name] = f"It could not be fitted. {method.failure_note or error}"

    def fit_method(method: MethodCall) -> Fit | None:
        keywords, fit = method.options | shared, None
        if method.rule == "cv":
            keywords |= {"cv": inner} | tuning
        elif folds.columns:  # without `cv`, a column of fold labels would be included in `.`
            keywords["cv"] = inner
        with record_failure(method):
            call = ScriptCall(method.function, tuple(inputs), keywords)
            fit, sources[method.name] = _run_call(call, method.rule)
        advance(method.relative_cost * fit_share)
        return fit

    with progress_bar("Comparing", sum(method.relative_cost for method in methods)) as advance:
        jobs = [partial(fit_method, method) for method in methods]
        for index, fit in run_with_parallel_compilation(jobs, workload.split_count + 1):
            method = methods[index]
            if fit is not None:
                with record_failure(method):
                    results[method.name] = evaluate_model(
                        fit, folds, repeats, scorer, design.weights
                    )
            advance(method.relative_cost * (1 - fit_share))
    # The order of completion depends on which kernels are compiled.
    names = [method.name for method in methods]
    results = {name: results[name] for name in names if name in results}
    left_out |= {name: failures[name] for name in names if name in failures}
    if len(results) < 2:
        raise InputError(f"No method suits this data. The lasso: {left_out['lasso']}")
    lines = ["    # The lasso's first penalty is the least that leaves no column."]
    lines += [f"    {name!r}: {sources[name]}," for name in results]
    call = ScriptCall(compare, (ScriptVariable("fits", None),), {"cv": outer} | tuning)
    code = script.render_source("fits = {", *lines, "}", f"comparison = {format_expression(call)}")
    ranking = Ranking(Comparison(results), baseline, repeats)
    return Analysis(prepared, ranking, left_out, code, request.seed)


def _collect_shared_keywords(
    script: Script, design: Design, request: ReportRequest
) -> dict[str, Any]:
    """The keywords that every method gets, as expressions of the script."""
    family = design.family
    keywords = _omit_defaults(
        family=(None if family.is_least_squares else family.name, None),
        ties=(request.ties, "efron"),
        weights=(request.weights, None),
        offset=(request.offset, None),
        intercept=(request.intercept, True),
    )
    keywords |= design.source.options.arguments
    return {name: script.add_argument(name, value) for name, value in keywords.items()}


def _omit_defaults(**values_and_defaults: tuple[Any, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, (value, default) in values_and_defaults.items()
        if value is not None and (default is None or value != default)
    }


def _run_call(call: ScriptCall, rule: str | None) -> tuple[Fit, str]:
    """The Fit, and the source code that reproduces it."""
    result = evaluate_expression(call)
    if isinstance(result, Fit):
        return result, format_expression(call)
    if rule is None:
        return result.select(index=0), f"{format_expression(call)}.select(index=0)"
    return result.select(rule), f"{format_expression(call)}.select({rule!r})"


def _choose_inner_folds(folds: Folds, outer: Any, workload: Workload, seed: int) -> tuple[Any, int]:
    """The folds that tune within each training set, and their number.

    They keep the outer plan's groups together, but not its repeats or its number of folds.
    """
    count = min(workload.inner_fold_count, workload.min_training_rows)
    if (clusters := workload.design.clusters) is not None:
        count = min(count, int(clusters.max()) + 1)
    if (times := workload.design.times) is not None:
        count = min(count, int(times.max()))
    options: dict[str, Any] = {"seed": seed} if seed else {}
    # A splitter may depend on the row order, as TimeSeriesSplit does.
    # A few fold labels are not passed as `groups=`, which would declare them to be clusters.
    if (
        isinstance(folds, SklearnSplitter | LabeledFolds)
        and workload.split_count <= _MAX_NESTED_SPLITS
    ):
        return outer, workload.split_count
    if isinstance(folds, LabeledFolds):
        count, options["groups"] = min(count, workload.split_count - 1), outer
    if isinstance(folds, ShuffledFolds):
        for name in ("stratify", "groups"):
            if (value := getattr(folds, name)) is not None:
                options[name] = ScriptVariable(f"cv.{name}", value) if np.ndim(value) else value
        if folds.groups is not None:  # there may be no more groups than folds
            count = min(count, folds.k - 1 if folds.test_share is None else 3)
    return ScriptCall(folds_api.folds, (max(count, 2),), options), max(count, 2)
