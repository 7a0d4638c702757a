"""Which methods suit the data, and with what settings.

Cost is estimated from the data's shape and never measured, so a report is reproducible.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from leanfit.api.averaging import average_models
from leanfit.api.components import pcr, pls
from leanfit.api.glm import fit_glm
from leanfit.api.least_squares import ols
from leanfit.api.penalized import adaptive_lasso, elastic_net, lasso, ridge
from leanfit.api.subsets import best_subsets, stepwise
from leanfit.data.design import Design
from leanfit.reports.preparation import ReportRequest

_MAX_EXHAUSTIVE_COLUMNS, _MAX_AVERAGED_TERMS = 32, 20
# Where each subset needs an iterative fit; the second, where those cannot run as a batch.
_MAX_BATCHED_TERMS, _MAX_UNBATCHED_TERMS = 10, 6
_MAX_PLS_COMPONENTS = 30
_COSTLY_PATH_RATIO = 30
_MCP_GRID_SIZE = 25  # the criterion needs each candidate's degrees of freedom, which are costly
_FAILED_START_NOTE = "Its unpenalized first fit has no solution; pass `init='ridge'`."
_EPONYMS = {"cox": "Cox", "poisson": "Poisson"}
_METHOD_BUDGET_SECONDS, _TOTAL_BUDGET_SECONDS = 2.5, 100  # of one core


@dataclass(frozen=True)
class MethodCall:
    name: str
    function: Callable[..., object]
    options: dict[str, Any] = field(default_factory=dict)
    rule: str | None = "cv"  # what selects among its candidates; None if there is only one
    relative_cost: float = 1  # the lasso's is 1
    exclusion: str | None = None  # why it does not suit the data
    is_required: bool = False  # whatever it costs
    failure_note: str | None = None  # replaces an error that names the method's own keywords


@dataclass(frozen=True)
class Workload:
    design: Design
    split_count: int  # of the outer cross-validation
    min_training_rows: int  # in the smallest of them

    def estimate_seconds(self, inner_folds: int) -> float:
        """The approximate CPU time of the lasso's nested cross-validation."""
        design = self.design
        n, p, output_count = design.n, design.sample.p, max(len(design.encoding.output_names), 1)
        solve_seconds, pass_seconds = 3e-10 * p * min(n, p) ** 2, 2e-8 * n * p
        if design.family.is_least_squares:
            fit_seconds = 5e-4 + solve_seconds + (pass_seconds if design.refits_encoding else 0)
        else:
            fit_seconds = 8e-3 + 3 * solve_seconds + 1e-7 * n * (p + 40)
        if design.family.has_reference_output:  # classes are coupled, and often nearly separated
            fit_seconds *= 3
        fold_seconds = (inner_folds + 1) * output_count * fit_seconds + pass_seconds
        return (self.split_count + 1) * fold_seconds

    @property
    def inner_fold_count(self) -> int:
        """How many inner folds to tune on."""
        if self.estimate_seconds(10) < _METHOD_BUDGET_SECONDS:
            return 10
        return 5 if self.estimate_seconds(5) < 16 * _METHOD_BUDGET_SECONDS else 3


def select_methods(
    workload: Workload, inner_folds: int, request: ReportRequest
) -> tuple[list[MethodCall], dict[str, str]]:
    """The methods to compare, the baseline first, and the reason for each that is excluded."""
    methods, excluded = list[MethodCall](), {}
    seconds = workload.estimate_seconds(inner_folds)
    for method in _list_methods(workload, inner_folds, request):
        total_cost = sum(item.relative_cost for item in (*methods, method))
        if method.exclusion:
            excluded[method.name] = method.exclusion
        elif method.is_required or seconds * total_cost <= _TOTAL_BUDGET_SECONDS:
            methods.append(method)
        else:
            excluded[method.name] = (
                "Nested cross-validation would take too long on this much data; use lf.compare."
            )
    return methods, excluded


def _list_methods(
    workload: Workload, inner_folds: int, request: ReportRequest
) -> Iterator[MethodCall]:
    """In the order of their claim on the time budget."""
    design, n = workload.design, workload.min_training_rows
    family, p = design.family, design.sample.p
    baseline = "intercept only" if design.encoding.has_intercept else "no predictors"
    yield MethodCall(baseline, lasso, {"n_lam": 1}, None, 0.1, is_required=True)
    yield MethodCall("lasso", lasso, is_required=True)
    yield MethodCall("ridge", ridge, is_required=True)

    too_wide = None
    if p + 1 >= n:
        too_wide = (
            f"It needs more rows than columns, but a fold trains on {n:,} rows and there are "
            f"{p:,} columns."
        )
    function = ols if family.is_least_squares else fit_glm
    yield MethodCall(_get_unpenalized_name(design), function, {}, None, 0.1, too_wide)
    yield MethodCall("elastic net", elastic_net)
    yield _configure_adaptive_lasso(workload, inner_folds, request)

    single_output_only = None
    if design.encoding.output_names:
        single_output_only = "The response has several classes or columns."
    elif p == 1:
        single_output_only = "One column leaves nothing to search or to combine."
    yield from _list_searches(workload, inner_folds, single_output_only)
    # A path of either takes many times the lasso's work, which a criterion pays once a fold.
    criterion_cost = _COSTLY_PATH_RATIO / (inner_folds + 1)
    if len(design.layout.terms) < p:
        rule, cost = ("cv", 8.0) if family.is_least_squares else ("aic", criterion_cost)
        yield MethodCall("group lasso", lasso, {"by": "term"}, rule, cost, single_output_only)
    rule = "ebic" if 2 * p > n else "bic"
    options = {"penalty": "mcp", "n_lam": _MCP_GRID_SIZE}
    yield MethodCall("MCP", lasso, options, rule, criterion_cost, single_output_only)
    reason = single_output_only
    if not family.is_least_squares:
        reason = f"Squared error does not suit the {family.name} family."
    pls_options = {"max_components": _MAX_PLS_COMPONENTS} if min(p, n) > _MAX_PLS_COMPONENTS else {}
    yield MethodCall("PLS", pls, pls_options, exclusion=reason)
    yield MethodCall("PCR", pcr, relative_cost=3, exclusion=reason)


def _get_unpenalized_name(design: Design) -> str:
    family = design.family
    if family.is_least_squares:
        return "least squares"
    if family.is_categorical and not family.has_reference_output:
        return "logistic regression"
    return f"{_EPONYMS.get(family.name, family.name.replace('_', ' '))} regression"


def _configure_adaptive_lasso(
    workload: Workload, inner_folds: int, request: ReportRequest
) -> MethodCall:
    """A ridge start is itself cross-validated in every inner fold, so tall data does without."""
    design, init = workload.design, request.init
    rows_per_column = workload.min_training_rows / design.sample.p
    is_costly = workload.estimate_seconds(inner_folds) * inner_folds > 4 * _METHOD_BUDGET_SECONDS
    if init is None and rows_per_column > (5 if is_costly else 10):
        init = "ols"
    options = {"init": init, "gamma": request.gamma}
    return MethodCall(
        "adaptive lasso",
        adaptive_lasso,
        {name: value for name, value in options.items() if value is not None},
        relative_cost=1.5 if init == "ols" else inner_folds,
        failure_note=_FAILED_START_NOTE if init == "ols" else None,
        is_required=request.init is not None or request.gamma is not None,
    )


def _list_searches(
    workload: Workload, inner_folds: int, exclusion: str | None
) -> Iterator[MethodCall]:
    design, family = workload.design, workload.design.family
    p, term_count = design.sample.p, len(design.layout.terms)
    rule, search_cost, averaging_cost = "cv", 2.0, 1.0
    if family.is_least_squares:
        max_terms = _MAX_AVERAGED_TERMS
        is_small, limit = p <= _MAX_EXHAUSTIVE_COLUMNS, f"{_MAX_EXHAUSTIVE_COLUMNS} columns"
    else:
        max_terms, search_cost = _MAX_BATCHED_TERMS, 2 + term_count / 10
        if family.is_survival or family.has_reference_output:
            max_terms, rule = _MAX_UNBATCHED_TERMS, "aic"
            search_cost = term_count / (inner_folds + 1)
        is_small, limit = term_count <= max_terms, f"{max_terms} terms"
    is_tall, reason = p + 1 < workload.min_training_rows, None
    search_exclusion = None if family.has_reference_output and p > 1 else exclusion
    if not (is_small and is_tall):
        reason = (
            f"An exact search in every fold needs at most {limit}, and more rows than columns. "
            "Forward stepwise replaces it."
        )
        yield MethodCall("stepwise", stepwise, {}, rule, search_cost, search_exclusion)
    yield MethodCall(
        "best subsets", best_subsets, {}, rule, search_cost, search_exclusion or reason
    )
    if not exclusion and not (term_count <= max_terms and is_tall):
        exclusion = (
            f"An exact average in every fold needs at most {max_terms} terms, and more rows than "
            "columns."
        )
    yield MethodCall("model averaging", average_models, {}, None, averaging_cost, exclusion)
