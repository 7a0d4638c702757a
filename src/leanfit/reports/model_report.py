"""The report of one model."""

from collections.abc import Iterator

from leanfit.data.types import FilePath
from leanfit.errors import InputError
from leanfit.inference import Inference
from leanfit.reports import model_sections, page
from leanfit.reports.assumptions import build_checks_section
from leanfit.reports.checks import run_checks
from leanfit.reports.collinearity import build_collinearity_section
from leanfit.reports.page import Block, CodeBlock, Section, make_table_block, render_plot
from leanfit.results.fit import Fit
from leanfit.results.smoother import Smoother
from leanfit.runtime.threads import execution_context


def report_for(
    model: Fit | Smoother,
    path: FilePath | None = None,
    *,
    inference: Inference | None = None,
    code: str | None = None,
) -> str:
    """Render the HTML report of one model.

    Parameters
    ----------
    model : Fit or smoother
        The model to describe.
    path : str or path-like, optional
        The file to write the page to.
    inference : Inference, optional
        The result of the Fit's `infer()`.
    code : str, optional
        Python source that reproduces the results, to show at the end.

    Returns
    -------
    str
        The page.

    Examples
    --------
    >>> from leanfit.reports import report_for
    >>> report_for(lf.ols("Salary ~ Hits", lf.datasets.load("hitters")))[:15]
    '<!DOCTYPE html>'
    """
    if not isinstance(model, Fit | Smoother):
        raise InputError(f"report_for needs a Fit or a smoother, not {type(model).__name__}.")
    page.check_prerequisites(path)
    with execution_context():
        model.design.check_unchanged()
        summary = model.describe()
        # The note that recommends infer() is redundant once its result is given.
        notes = [note for note in summary.notes if not (inference and "infer()" in note)]
        sections = [Section("Summary", [[*summary.facts, *notes]])]
        sections += (
            _build_fit_sections(model, inference)
            if isinstance(model, Fit)
            else _build_smoother_sections(model)
        )
        checks = run_checks(model) if isinstance(model, Fit) else []
        residuals = model_sections.render_residual_plots(model)
        if diagnostics := build_checks_section(checks, "the model", *residuals):
            sections.append(diagnostics)
        if code:
            sections.append(Section("Python", [CodeBlock(code)]))
        html = page.render_page(summary.title, sections)
    if path is not None:
        page.write_page(html, path)
    return html


def _build_fit_sections(fit: Fit, inference: Inference | None) -> Iterator[Section]:
    blocks: list[Block] = []
    if (coefficients := fit.describe().table) is not None:
        blocks.append(make_table_block(coefficients, "Column"))
    if len(fit.columns):
        caption = "The change in the linear predictor for one standard deviation of each column."
        blocks.append(render_plot(caption, fit.plot, "coef"))
    yield Section("Coefficients", blocks)
    if images := model_sections.render_path_plots(fit):
        yield Section("The choice", images)
    yield build_collinearity_section(fit.design)
    if inference:
        yield model_sections.build_intervals_section(fit, inference)


def _build_smoother_sections(smoother: Smoother) -> Iterator[Section]:
    caption = "The fit over the data. Any other predictors are held at their medians."
    yield Section("The curve", [render_plot(caption, smoother.plot, "curve")])
    if len(smoother.table) > 1:
        spans = smoother.table.sort_values("span")
        spans = spans.set_index(spans.pop("span").map(page.format_number))
        chosen = render_plot("The criterion at each span.", smoother.plot, "span")
        yield Section(
            "The span", [chosen, make_table_block(spans, "span", page.format_number(smoother.span))]
        )
