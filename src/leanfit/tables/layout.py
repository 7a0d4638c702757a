"""The rows, formatted numbers and notes of a table, independent of the output format."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from leanfit.errors import InputError, format_suggestion
from leanfit.fitting.display import format_cell
from leanfit.tables.estimates import ModelEstimates

_THRESHOLDS = (0.05, 0.01, 0.001)
_NOT_ESTIMABLE = "n.e."


@dataclass(frozen=True)
class TableCell:
    text: str = ""
    is_numeric: bool = False
    marks: str = ""  # of significance


@dataclass(frozen=True)
class TableRow:
    name: str
    statistic: str  # "estimate" or "uncertainty" for a coefficient, and otherwise empty
    cells: list[TableCell]

    @property
    def label(self) -> str:
        return "" if self.statistic == "uncertainty" else self.name


@dataclass(frozen=True)
class TableOptions:
    statistic: str | None
    ratios: bool
    stars: bool
    digits: int
    labels: Mapping[str, str]

    def get_label(self, name: str) -> str:
        return format_cell(self.labels.get(name, name))

    def get_ratio_name(self, model: ModelEstimates) -> str | None:
        name = model.encoding.family.ratio_name
        return name.replace("_", " ") if name and self.ratios else None


def list_coefficients(
    models: Collection[ModelEstimates], variables: Collection[str] | None
) -> list[str]:
    """Those of `variables` in that order, or else all in order of appearance, intercept first."""
    names = dict.fromkeys(name for model in models for name in model.table.index)
    if variables is None:
        return sorted(names, key=lambda name: name != "Intercept")
    groups: dict[str, list[str]] = {"Intercept": ["Intercept"]}
    for layout in (model.encoding.layout for model in models):
        for column, term_index in zip(layout.columns, layout.term_indices, strict=True):
            for key in (column, layout.terms[term_index]):
                groups.setdefault(key, []).append(column)
    for name in variables:
        if name not in groups:
            raise InputError(
                f"`variables=` names {name!r}, which is not a term or a column of any model."
                + format_suggestion(name, groups)
            )
    return list(dict.fromkeys(column for name in variables for column in groups[name]))


def build_coefficient_rows(
    models: Collection[ModelEstimates], names: list[str], options: TableOptions
) -> list[TableRow]:
    columns = [
        {
            name: _format_coefficient(model, row, options)
            for name, row in model.table[model.table.index.isin(names)].iterrows()
        }
        for model in models
    ]
    rows = []
    for name in names:
        pairs = [column.get(name, (TableCell(), TableCell())) for column in columns]
        estimates, uncertainties = map(list, zip(*pairs, strict=True))
        rows.append(TableRow(options.get_label(name), "estimate", estimates))
        if any(cell.text for cell in uncertainties):
            rows.append(TableRow(options.get_label(name), "uncertainty", uncertainties))
    return rows


def _format_coefficient(
    model: ModelEstimates, row: pd.Series, options: TableOptions
) -> tuple[TableCell, TableCell]:
    estimate, se, p_value, lower, upper = row.to_numpy(float)
    if np.isnan(estimate):
        return TableCell(_NOT_ESTIMABLE), TableCell()
    is_ratio = options.get_ratio_name(model) is not None
    if is_ratio:
        with np.errstate(over="ignore"):
            estimate, lower, upper = np.exp([estimate, lower, upper])
        se *= estimate  # by the delta method
    # The smallest difference that the digits must resolve.
    scales = (se, (upper - lower) / 4, abs(estimate - 1 if is_ratio else estimate))
    scale = next((value for value in scales if 0 < value < math.inf), 1)
    formatter = partial(_format_number, digits=options.digits, scale=scale, is_ratio=is_ratio)
    statistic = options.statistic or ("interval" if is_ratio else "se")
    uncertainty = ""
    if statistic == "p_value" and not np.isnan(p_value):
        uncertainty = "(p < 0.001)" if p_value < 0.001 else f"(p = {p_value:.3f})"
    elif not np.isnan([lower, upper]).any() and (statistic != "se" or np.isnan(se)):
        uncertainty = f"[{formatter(lower)}, {formatter(upper)}]"
    elif not np.isnan(se):
        uncertainty = f"({formatter(se)})"
    mark_count = sum(p_value < threshold for threshold in _THRESHOLDS) if options.stars else 0
    marks = _get_mark(model) * int(mark_count)
    return TableCell(formatter(estimate), True, marks), TableCell(uncertainty, True)


def _get_mark(model: ModelEstimates) -> str:
    return "†" if model.is_adjusted else "*"


def _format_number(value: float, digits: int, scale: float = 1, is_ratio: bool = False) -> str:
    """`digits` decimals, or enough for two significant digits of a small `scale`."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    decimals = digits
    if scale < 0.01 or not round(scale, digits):
        decimals = max(digits, 1 - math.floor(math.log10(scale)))
    is_tiny = (decimals > 8 and abs(value) < 1e-6) or (is_ratio and not round(value, decimals))
    if value and (is_tiny or abs(value) >= 1e9):
        return f"{value:.{max(digits, 1)}e}"
    return f"{value:z.{min(decimals, 15)}f}"


def build_summary_rows(models: Collection[ModelEstimates], options: TableOptions) -> list[TableRow]:
    """The response, the scale of the estimates, the number of rows and the fit measures."""

    def make_row(
        name: str, get_text: Callable[[ModelEstimates], str], is_numeric: bool
    ) -> TableRow:
        return TableRow(name, "", [TableCell(get_text(model), is_numeric) for model in models])

    def get_response(model: ModelEstimates) -> str:
        name = options.get_label(model.encoding.formula.response or "y")
        classes = model.encoding.classes
        return f"{name} = {format_cell(classes[1])}" if len(classes) == 2 else name

    def get_measure(label: str, model: ModelEstimates) -> str:
        if label not in model.measures:
            return ""
        return _format_number(model.measures[label], 3 if "R²" in label else 1)

    rows = [make_row("Response", get_response, False)]
    if any(map(options.get_ratio_name, models)):
        rows.append(make_row("Scale", lambda m: options.get_ratio_name(m) or "coefficient", False))
    rows.append(make_row("n", lambda model: str(model.n), True))
    labels = dict.fromkeys(label for model in models for label in model.measures)
    ordered = sorted(labels, key=lambda label: label.endswith("IC"))
    return rows + [make_row(label, partial(get_measure, label), True) for label in ordered]


def build_notes(
    models: Mapping[str, ModelEstimates], rows: list[TableRow], options: TableOptions
) -> list[str]:
    """A key to the symbols in `rows`, then each model's note. Equal notes are merged."""
    key: dict[str, None] = {}
    levels: dict[str, list[str]] = {}
    headings: dict[str, list[str]] = {}
    for index, (heading, model) in enumerate(models.items()):
        headings.setdefault(model.note, []).append(heading)
        cells = [row.cells[index] for row in rows]
        if any(cell.text.startswith("(") and "p" not in cell.text for cell in cells):
            key["Standard errors are in parentheses."] = None
        if any(cell.text.startswith("[") for cell in cells):
            levels.setdefault(f"{100 * model.level:g}%", []).append(heading)
        if any(cell.marks for cell in cells):
            thresholds = ", ".join(
                f"{_get_mark(model) * count} p < {threshold}"
                for count, threshold in enumerate(_THRESHOLDS, 1)
            )
            key[thresholds + (", adjusted for selection." if model.is_adjusted else ".")] = None
        if any(cell.text == _NOT_ESTIMABLE for cell in cells):
            key[f"{_NOT_ESTIMABLE}: not estimable."] = None
        if options.get_ratio_name(model) and "Intercept" in model.table.index:
            key["On a ratio scale, the intercept is exponentiated too."] = None
    intervals = [
        f"{level} confidence intervals are in brackets"
        + (f" for {', '.join(names)}." if len(levels) > 1 else ".")
        for level, names in levels.items()
    ]
    notes = [" ".join([*intervals, *key])]
    notes += [f"{', '.join(names)}: {note}" for note, names in headings.items()]
    return [format_cell(note) for note in notes if note]
