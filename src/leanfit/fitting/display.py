"""One way for every result to print, in a terminal and in a notebook."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_LINE_WIDTH = 100
_MAX_ROW_COUNT = 80
_MAX_CELL_WIDTH = 72


def format_cell(value: Any) -> str:
    """The text of a table cell; empty for NaN."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value + 0:.6g}"
    if isinstance(value, tuple | list):
        return ", ".join(map(format_cell, value))
    # Escape codes and line breaks in a name would be interpreted by the terminal.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


@dataclass(frozen=True, eq=False)
class Summary:
    """A title, lines of facts, a table and closing notes. All of it is plain text."""

    title: str
    facts: Sequence[str] = ()
    table: pd.DataFrame | None = None
    notes: Sequence[str] = ()

    def _format_table_and_notes(self) -> tuple[pd.DataFrame | None, list[str]]:
        if self.table is None or self.table.empty:
            return None, list(self.notes)
        hidden_count = len(self.table) - _MAX_ROW_COUNT
        table = (
            self.table.iloc[:_MAX_ROW_COUNT]
            .map(format_cell)
            .rename(index=format_cell, columns=format_cell)
        )
        if hidden_count > 0:
            return table, [f"... and {hidden_count:,} more rows.", *self.notes]
        return table, list(self.notes)

    def __str__(self) -> str:
        table, notes = self._format_table_and_notes()
        header, footer = (
            "\n".join(
                textwrap.fill(format_cell(line), _LINE_WIDTH, break_on_hyphens=False)
                for line in lines
            )
            for lines in ([self.title, *self.facts], notes)
        )
        body = "" if table is None or self.table is None else _align_columns(table, self.table)
        return "\n\n".join(part for part in (header, body, footer) if part)

    def _repr_html_(self) -> str:
        table, notes = self._format_table_and_notes()
        header, footer = ("<br>".join(map(html.escape, lines)) for lines in (self.facts, notes))
        body = "" if table is None else table.to_html(border=0, escape=True)
        # The CSS classes stop MathJax from typesetting a name that contains dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self.title)}</strong><br>{header}</p>"
            f"{body}<p>{footer}</p></div>"
        )


def _align_columns(text: pd.DataFrame, values: pd.DataFrame) -> str:
    """Right-align numeric columns, and left-align the others."""
    columns = [(str.ljust, ["", *text.index])]
    for index, dtype in enumerate(values.dtypes):
        cells = [
            entry if len(entry) <= _MAX_CELL_WIDTH else entry[: _MAX_CELL_WIDTH - 3] + "..."
            for entry in (text.columns[index], *text.iloc[:, index])
        ]
        columns.append((str.rjust if dtype.kind in "fiu" else str.ljust, cells))
    padded = [[pad(entry, max(map(len, cells))) for entry in cells] for pad, cells in columns]
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


class SummaryText(str):
    """What `summary()` returns: a string that also shows as a table in a notebook."""

    markup: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.markup


class Printable(ABC):
    @abstractmethod
    def describe(self) -> Summary:
        """The parts of the printed result."""

    def summary(self) -> SummaryText:
        """The result as text.

        Examples
        --------
        >>> "Hits" in lf.ols("Salary ~ Hits", lf.datasets.load("hitters")).summary()
        True
        """
        parts = self.describe()
        text = SummaryText(parts)
        text.markup = parts._repr_html_()
        return text

    def __repr__(self) -> str:
        return str(self.describe())

    def _repr_html_(self) -> str:
        return self.describe()._repr_html_()


def format_title(name: str, design: Any) -> str:
    """Such as "Lasso: Salary ~ ."."""
    formula = design.encoding.formula.text
    model = f"y on {len(design.layout.columns):,} columns" if formula is None else formula
    family = "" if design.family.is_least_squares else f" ({design.family.name})"
    return f"{name[0].upper()}{name[1:]}{family}: {textwrap.shorten(model, 300)}"


def describe_data(design: Any) -> list[str]:
    """The rows used and dropped, which every printed result shows."""
    source, classes = design.source, design.encoding.classes
    line = f"{design.n:,} rows used, {source.n_dropped:,} dropped for missing values"
    zero_weight_count = source.input_row_count - source.n_dropped - design.n
    if source.weights is not None:
        if source.sampling.has_frequency_weights:
            line += f"; {design.observation_count:,} observations by frequency weights"
        else:
            line += "; weighted"
        if zero_weight_count:
            line += f", {zero_weight_count:,} more rows with weight 0"
    if design.clusters is not None:
        line += f"; {design.clusters.max() + 1:,} clusters"
    if design.times is not None:
        line += f"; in time order over {design.times.max() + 1:,} periods"
    facts = [line + ".", *source.notes]
    if classes and not design.encoding.output_names:
        facts.append(f"The event is {classes[1]!r}, against {classes[0]!r}.")
    if design.family.is_survival:
        facts.append(design.family.describe_events(design.y))
    return facts


def format_statistics(values: dict[str, Any]) -> str:
    """Such as "aic = 12.5, bic = 20", omitting NaN values."""
    return ", ".join(
        f"{name} = {format_cell(value)}" for name, value in values.items() if format_cell(value)
    )
