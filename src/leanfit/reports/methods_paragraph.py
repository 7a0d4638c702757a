"""A paragraph for a paper's methods section, from the objects that the report computed."""

from collections.abc import Iterator

from leanfit.errors import format_list
from leanfit.families.cox import Cox
from leanfit.inference import Inference
from leanfit.reports.analysis import Analysis
from leanfit.reports.checks import Check
from leanfit.reports.model_sections import has_finite_interval
from leanfit.reports.page import format_number
from leanfit.results.fit import Fit
from leanfit.version import __version__

_INTERVAL_METHODS = {
    "exact": "conditional on the selection",
    "posi": "PoSI intervals",
    "full": "Wald intervals in the model of all the columns",
    "debiased": "from the debiased lasso",
    "split": "from rows that took no part in the selection",
}
_CHECK_METHODS = {
    "Unequal variances": "unequal variances (Breusch–Pagan test)",
    "Overdispersion": "overdispersion (Pearson's χ²)",
    "Proportional hazards": "non-proportional hazards (Schoenfeld residuals)",
    "Curvature": "curvature (added squares)",
    "Influential rows": "influential rows (Cook's distance)",
}


def write_methods_paragraph(
    analysis: Analysis, inference: Inference | None, checks: list[Check]
) -> str:
    sentences = [*_describe_data(analysis), *_describe_comparison(analysis)]
    if inference is not None and has_finite_interval(inference):
        kind = _INTERVAL_METHODS[inference.method]
        if inference.method == "exact" and not inference.fit.spec.method.selects_columns:
            kind = "Wald intervals of the unpenalized fit"
        sentences.append(
            f"The {inference.level:.0%} intervals for the columns of {analysis.examined} are "
            f"{kind}, with {inference.covariance} standard errors."
        )
        if inference.is_simultaneous:
            sentences.append("They hold simultaneously, and so after any choice of columns.")
        elif analysis.ranking.beats_baseline:
            sentences.append("They do not allow for the choice among methods.")
    if completed := [_CHECK_METHODS[c.name] for c in checks if c.is_flagged is not None]:
        flagged = [_CHECK_METHODS[c.name].partition(" (")[0] for c in checks if c.is_flagged]
        sentences.append(
            f"We checked for {_join_words(completed)}. The checks flagged "
            f"{_join_words(flagged) or 'nothing'}."
        )
    return " ".join([*sentences, f"We used leanfit {__version__} with seed {analysis.seed}."])


def _join_words(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _describe_data(analysis: Analysis) -> Iterator[str]:
    design, data = analysis.design, analysis.data
    encoding, layout, family = design.encoding, design.layout, design.family
    yield (
        f"We modelled {encoding.formula.response or 'y'} in the {family.name} family on "
        f"{len(layout.terms):,} candidate terms ({len(layout.columns):,} columns), using "
        f"{design.n:,} of {design.source.input_row_count:,} rows."
    )
    if isinstance(family, Cox):
        yield family.describe_events(design.y)
    if design.n_dropped:
        yield f"We excluded {design.n_dropped:,} rows with missing values."
    if data.exclusions:
        yield f"We did not use {format_list(data.exclusions, 20)}."
    if encoding.imputation and data.incomplete_count:
        yield (
            f"In {data.incomplete_count:,} rows we imputed missing predictors: numbers by the "
            "mean, with an indicator, and factors by a level of their own, within each fold."
        )
    if encoding.min_level_count > 1:
        yield f"Levels with fewer than {encoding.min_level_count:,} training rows were pooled."
    if design.source.weights is not None:
        yield f"Rows had {design.source.sampling.weight_type} weights."
    if design.offset is not None:
        yield "Every model had an offset."


def _describe_comparison(analysis: Analysis) -> Iterator[str]:
    ranking, design = analysis.ranking, analysis.design
    result, table = ranking.comparison.results[ranking.recommended], ranking.table
    names = [_format_method(name, fit) for name, fit in ranking.fits.items()]
    yield (
        f"We compared {format_list(names[1:], len(names))} and a baseline ({ranking.baseline}) by "
        f"the {result.scorer.label} over {result.folds}, the same for all."
    )
    if design.clusters is not None:
        yield f"The folds kept each of the {design.clusters.max() + 1:,} clusters whole."
    if design.times is not None:
        yield "Each fold was predicted from earlier periods only."
    if inner := next((fit.inner_folds for fit in ranking.fits.values() if fit.inner_folds), None):
        yield (
            "All tuning was repeated within each training set; unless stated, it minimized the "
            f"error over {inner}."
        )
    error = f"{format_number(result.error)} (standard error {format_number(result.se)})"
    if not ranking.beats_baseline:
        yield f"No method improved beyond noise on the baseline, whose error was {error}."
        return
    yield (
        f"Of the methods that tied with the best, within one standard error, we chose the "
        f"simplest: {ranking.recommended}, with {table['size'][ranking.recommended]:,} of the "
        f"columns. Its error was {error}, against "
        f"{format_number(table['error'][ranking.baseline])} for the baseline."
    )


def _format_method(name: str, fit: Fit) -> str:
    """With the settings that its name does not imply."""
    method, settings = fit.spec.method, []
    if len(alpha := getattr(method, "alpha", [])) == 1 and 0 < alpha[0] < 1:
        settings.append(f"α = {alpha[0]:g}")
    if init := getattr(method, "init", None):
        powers = format_list(f"{power:g}" for power in getattr(method, "gamma", ()))
        start = "unpenalized" if init == "ols" else init
        settings.append(f"weights from the {start} fit, γ = {powers}")
    if count := getattr(method, "max_components", None):
        settings.append(f"at most {count} components")
    if hasattr(method, "n_draws"):
        settings.append(f"{getattr(method, 'criterion', '').upper()} weights")
    if len(fit.path) > 1 and not fit.spec.needs_scores:
        settings.append(f"tuned by {fit.spec.rule.name.upper()}")
    return f"{name} ({'; '.join(settings)})" if settings else name
