"""`lf.report`: rank the methods, recommend one, and render the evidence."""

import os
import warnings
from dataclasses import asdict, dataclass
from typing import Literal

import pandas as pd

from leanfit.api.common import check_distinct_grid
from leanfit.api.keywords import public_function
from leanfit.data.frames import is_table
from leanfit.data.options import DEFAULT_OPTIONS
from leanfit.data.types import (
    CovarianceType,
    CVArgument,
    DataOrY,
    FilePath,
    FormulaOrX,
    Grid,
    RowValues,
    TieMethod,
    WeightType,
)
from leanfit.errors import ConvergenceError, InputError, check_choice, check_count
from leanfit.fitting import display
from leanfit.inference import Inference
from leanfit.reports import comparison_sections, model_sections, page
from leanfit.reports.analysis import Analysis, run_analysis
from leanfit.reports.assumptions import build_checks_section
from leanfit.reports.checks import Check, run_checks
from leanfit.reports.collinearity import build_collinearity_section
from leanfit.reports.methods_paragraph import write_methods_paragraph
from leanfit.reports.page import CodeBlock, Section
from leanfit.reports.preparation import ReportRequest
from leanfit.results.fit import Fit
from leanfit.runtime.threads import execution_context, progress_bar
from leanfit.validation.comparison import Comparison

MAX_TESTED_COLUMNS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Report(display.Printable):
    html: str
    code: str  # the Python that reproduces the results
    methods_paragraph: str
    inference: Inference | None  # for `fit`; if that is the baseline, for the unpenalized fit
    analysis: Analysis
    check_results: list[Check]

    @property
    def checks(self) -> pd.DataFrame:
        """The diagnostics: `finding`, `is_flagged`, `statistic` and `p_value` for each."""
        columns = list(Check.__annotations__)
        return pd.DataFrame(map(asdict, self.check_results), columns=columns).set_index("name")

    @property
    def table(self) -> pd.DataFrame:
        """The methods from best to worst."""
        return self.analysis.ranking.table

    @property
    def recommended(self) -> str:
        """The name of the simplest method that ties with the best."""
        return self.analysis.ranking.recommended

    @property
    def fit(self) -> Fit:
        """The recommended method's model, fitted to all the rows."""
        return self.analysis.ranking.fits[self.recommended]

    @property
    def comparison(self) -> Comparison:
        return self.analysis.ranking.comparison

    @property
    def left_out(self) -> dict[str, str]:
        """Why each method that is not in `table` was left out."""
        return self.analysis.left_out

    @property
    def n_dropped(self) -> int:
        return self.analysis.design.n_dropped

    def save(self, path: FilePath) -> None:
        """Write the page, which needs no other file.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> prestige = lf.datasets.load("prestige")
        >>> lf.report("prestige ~ education", prestige, cv=2).save("report.html")
        """
        page.write_page(self.html, path)

    def describe(self) -> display.Summary:
        analysis, first = self.analysis, self.comparison.results[self.recommended]
        facts = [
            *display.describe_data(analysis.design),
            *comparison_sections.describe_decisions(analysis),
            f"Error is measured by {first.scorer.label} over {first.folds}, tuning inside each.",
        ]
        notes = [
            *comparison_sections.collect_warnings(analysis),
            comparison_sections.describe_recommendation(analysis),
            *(f"{check.name}: {check.finding}" for check in self.check_results if check.is_flagged),
            *comparison_sections.describe_omissions(analysis),
        ]
        scores = comparison_sections.select_score_columns(analysis.ranking)
        shown = self.table[["error", "se", *scores, "size", "df"]]
        return display.Summary(display.format_title("report", analysis.design), facts, shown, notes)


@public_function
def report(
    formula: FormulaOrX,
    data: DataOrY = None,
    path: FilePath | None = None,
    *,
    weights: RowValues = None,
    offset: RowValues = None,
    intercept: bool = True,
    impute: bool | None = None,
    min_level_count: int = 1,
    cluster: RowValues = None,
    time_order: RowValues | bool = None,
    weight_type: WeightType = "relative",
    covariance: CovarianceType | None = None,
    family: str | None = None,
    ties: TieMethod = "efron",
    init: Literal["ridge", "ols", "lasso"] | None = None,
    gamma: Grid | None = None,
    cv: CVArgument = 10,
    loss: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    output: FilePath | None = None,
    source: str | None = None,
) -> Report:
    """Rank the suitable methods by nested cross-validation, and render an HTML report.

    Parameters
    ----------
    path : str or path-like, optional
        The file to write the page to.
    impute : bool, optional
        Whether to keep the rows with missing predictors. By default it does if they are over 5%.
    family : str, optional
        By default "binomial" for two values, "multinomial" for more labels, "cox" for
        Surv(time, event), and otherwise "gaussian".
    init : {"ridge", "ols", "lasso"}, optional
        The adaptive lasso's first fit. By default "ols" with many rows a column, else "ridge".
    gamma : float or sequence of float, optional
        The power of the adaptive lasso's penalty factors.
    output : str or path-like, optional
        Another name for `path`.
    source : str, optional
        A Python expression that evaluates to `data`, for the first line of the page's script.

    Returns
    -------
    Report
        Has `table`, `recommended`, `fit`, `inference`, `checks`, `methods_paragraph` and `html`.

    Examples
    --------
    >>> prestige = lf.datasets.load("prestige")
    >>> lf.report("prestige ~ education", prestige, "report.html", cv=2).fit.selected
    ['education']
    """
    options = DEFAULT_OPTIONS.with_arguments(locals())
    request = ReportRequest(
        weights=weights,
        offset=offset,
        intercept=bool(intercept),
        impute=None if impute is None else bool(impute),
        family=family,
        ties=ties,
        loss=loss,
        init=None if init is None else check_choice("init", init, ("ridge", "ols", "lasso")),
        gamma=None if gamma is None else check_distinct_grid("gamma", gamma, 0, 10),
        seed=check_count("seed", seed),
    )
    if data is None:
        raise InputError("Pass a formula and its data, or X and y.")
    if isinstance(data, str) and "~" in data and is_table(formula) and not _is_formula(formula):
        formula, data = data, formula
    path = output if path is None else path
    page.check_prerequisites(path)
    origin = f" by {source}" if source else ""
    if isinstance(data, str | os.PathLike):
        origin = f" from {os.path.basename(data)}"
    with execution_context(n_jobs, progress), warnings.catch_warnings():
        # Every method would repeat the same warnings, which the page gives once as notes.
        warnings.simplefilter("ignore", UserWarning)
        analysis = run_analysis(formula, data, request, options, cv, source)
        result = _build_report(analysis, origin)
    if path is not None:
        result.save(path)
    return result


def _build_report(analysis: Analysis, origin: str) -> Report:
    ranking, name = analysis.ranking, analysis.examined
    fit = ranking.fits[name]
    with progress_bar("Writing the report", 3) as advance:
        inference, intervals, inference_code = _run_inference(analysis)
        checks = run_checks(fit)
        advance(1)
        paragraph = write_methods_paragraph(analysis, inference, checks)
        final_lines = ["print(comparison)", f"fit = fits[{ranking.recommended!r}]", "print(fit)"]
        code = "\n".join([analysis.code, *final_lines, inference_code])
        # The recommended model's section has the calibration of held-out classes.
        has_residuals = len(fit.columns) and not fit.design.family.is_categorical
        residuals = model_sections.render_residual_plots(fit) if has_residuals else []
        sections = [
            comparison_sections.build_recommendation_section(analysis, checks),
            comparison_sections.build_data_section(analysis, origin),
            comparison_sections.build_ranking_section(analysis),
            comparison_sections.build_model_section(analysis),
            intervals,
            build_checks_section(checks, name, *residuals),
        ]
        advance(1)
        sections += [
            build_collinearity_section(analysis.design),
            comparison_sections.build_coefficients_section(analysis),
            comparison_sections.build_shrinkage_section(analysis),
            Section("Methods", [paragraph]),
            Section(
                "Python", ["This reproduces the ranking, models and intervals.", CodeBlock(code)]
            ),
        ]
        title = display.format_title("choosing a model", analysis.design)
        html = page.render_page(title, [*filter(None, sections)])
    return Report(html, code, paragraph, inference, analysis, checks)


def _is_formula(x: object) -> bool:
    return isinstance(x, str) and "~" in x and not os.path.exists(os.path.expanduser(x))


def _run_inference(analysis: Analysis) -> tuple[Inference | None, Section, str]:
    """The result, its section, and its line of the script."""
    name, seed, notes = analysis.examined, analysis.seed, []
    fit, is_recommended = analysis.ranking.fits[name], name == analysis.ranking.recommended
    try:
        if not len(fit.columns):
            raise InputError("The model has no column.")
        if len(fit.columns) > MAX_TESTED_COLUMNS:
            raise InputError(f"The model has {len(fit.columns):,} columns; use `fit.infer()`.")
        inference = fit.infer(seed=seed)
    except (InputError, ConvergenceError) as error:
        return None, Section("Intervals", [f"There are none. {error}"]), ""
    if not is_recommended:
        notes.append(
            f"The recommended model has no column, so these are for {name}. Even on pure noise, "
            "about 1 in 20 would exclude zero."
        )
    elif not inference.is_simultaneous:
        notes.append("The intervals allow for this method's choices, but not for choosing it.")
    subject = "fit" if is_recommended else f"fits[{name!r}]"
    code = f"print({subject}.infer({f'seed={seed}' if seed else ''}))\n"
    return inference, model_sections.build_intervals_section(fit, inference, *notes), code
