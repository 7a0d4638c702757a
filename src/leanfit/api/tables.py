"""`make_table`: models side by side, for a paper."""

from collections.abc import Mapping, Sequence
from typing import Literal

from leanfit.api.keywords import public_function
from leanfit.errors import InputError, check_choice, check_count
from leanfit.fitting.display import format_cell
from leanfit.fitting.linear_model import LinearModel
from leanfit.fitting.path import CandidatePath
from leanfit.inference import Inference
from leanfit.selection.effects import Effect
from leanfit.storage.saved_model import SavedModel
from leanfit.tables import layout
from leanfit.tables.estimates import ModelEstimates, TableSource, extract_estimates
from leanfit.tables.table import RegressionTable


@public_function
def make_table(
    models: Mapping[str, TableSource] | Sequence[TableSource] | TableSource,
    *,
    statistic: Literal["se", "interval", "p_value"] | None = None,
    ratios: bool = True,
    stars: bool = True,
    digits: int = 3,
    variables: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    caption: str | None = None,
) -> RegressionTable:
    """Put models side by side in a regression table.

    A selected or penalized Fit shows its estimates alone. Pass its `infer()` to show intervals.

    Parameters
    ----------
    models : mapping of str to Fit, loaded model or Inference
        The models, by column heading. A list, or a single model, is numbered (1), (2), ...
    statistic : {"se", "interval", "p_value"}, optional
        What stands under each estimate. By default the standard error; the interval for a ratio,
        or where there is no standard error.
    ratios : bool, default True
        Whether coefficients are exponentiated where that gives a ratio, such as the odds ratio.
    stars : bool, default True
        Whether to mark p-values below 0.05, 0.01 and 0.001.
    digits : int, default 3
        The number of decimals. Small numbers get more, to keep two significant digits.
    variables : str or sequence of str, optional
        The terms or columns to show, in this order; all by default.
    labels : mapping of str to str, optional
        The text to show for a coefficient's or a response's name.
    caption : str, optional
        The table's caption, as plain text.

    Returns
    -------
    RegressionTable
        Has `to_latex`, `to_html`, `to_markdown`, `to_frame`, `to_csv`, `to_docx` and `save`.

    Examples
    --------
    >>> prestige = lf.datasets.load("prestige")
    >>> small = lf.ols("prestige ~ education", prestige)
    >>> large = lf.ols("prestige ~ education + women", prestige)
    >>> lf.make_table({"Small": small, "Large": large}).to_frame().loc["education"].values.tolist()
    [['5.361***', '5.428***'], ['(0.332)', '(0.316)']]
    """
    if statistic is not None:
        check_choice("statistic", statistic, ("se", "interval", "p_value"))
    if not isinstance(labels, Mapping | None):
        raise InputError(f"labels must be a mapping from names to text, not {labels!r}.")
    digits = check_count("digits", digits, 0, 15)
    options = layout.TableOptions(statistic, ratios, stars, digits, labels or {})
    columns = _extract_columns(models)
    variables = [variables] if isinstance(variables, str) else variables
    names = layout.list_coefficients(columns.values(), variables)
    rows = layout.build_coefficient_rows(columns.values(), names, options)
    return RegressionTable(
        headings=list(columns),
        coefficient_rows=rows,
        summary_rows=layout.build_summary_rows(columns.values(), options),
        notes=layout.build_notes(columns, rows, options),
        caption=None if caption is None else format_cell(caption),
    )


def _extract_columns(models: object) -> dict[str, ModelEstimates]:
    if not isinstance(models, Mapping):
        listed = models if isinstance(models, list | tuple) else [models]
        models = {f"({number})": model for number, model in enumerate(listed, 1)}
    if not models:
        raise InputError("make_table needs at least one model.")
    columns: dict[str, ModelEstimates] = {}
    for name, model in models.items():
        if not isinstance(model, LinearModel | SavedModel | Inference | Effect):
            remedy = " Choose its model with select()." if isinstance(model, CandidatePath) else ""
            raise InputError(
                f"Model {name!r} must be a Fit, a loaded model or an Inference, not "
                f"{type(model).__name__}.{remedy}"
            )
        for heading, estimates in extract_estimates(format_cell(name), model).items():
            if columns.setdefault(heading, estimates) is not estimates:
                raise InputError(f"Two models have the heading {heading!r}; rename one.")
    return columns
