"""The result of `make_table`, and its output formats."""

import csv
import html
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pandas.io.formats.style import Styler

from leanfit.data.types import FilePath
from leanfit.errors import InputError, check_choice, import_optional
from leanfit.runtime.output import open_atomic
from leanfit.tables.escaping import (
    escape_latex,
    escape_markdown,
    escape_spreadsheet,
    format_latex_number,
)
from leanfit.tables.layout import TableCell, TableRow
lazy from leanfit.tables.word import write_docx

_RULE = "1px solid currentColor"


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable:
    """Models side by side. `str()` gives plain text, and a notebook shows the HTML."""

    headings: list[str]
    coefficient_rows: list[TableRow]
    summary_rows: list[TableRow]
    notes: list[str]
    caption: str | None

    @property
    def rows(self) -> list[TableRow]:
        return self.coefficient_rows + self.summary_rows

    def to_frame(self) -> pd.DataFrame:
        """The formatted cells, indexed by name and statistic, with one column for each model.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> table.to_frame().columns.tolist()
        ['A']
        """
        keys = [(row.name, row.statistic) for row in self.rows]
        cells = [[cell.text + cell.marks for cell in row.cells] for row in self.rows]
        index = pd.MultiIndex.from_tuples(keys, names=["name", "statistic"])
        return pd.DataFrame(cells, index, self.headings)

    def to_latex(self, *, label: str | None = None, longtable: bool = False) -> str:
        """A `table` environment that needs only booktabs; or a `longtable`, which spans pages.

        Parameters
        ----------
        label : str, optional
            The key for LaTeX's cross-references.
        longtable : bool, default False
            Whether to use the longtable package.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> "toprule" in table.to_latex(label="tab:salary")
        True
        """
        if label is not None and not re.fullmatch(r"[\w:.-]+", label):
            raise InputError(f"`label=` may hold letters, digits and _:.- only, not {label!r}.")
        grid = self._make_grid(escape_latex, format_latex_number)
        if self.coefficient_rows:
            first_summary_row = grid[1 + len(self.coefficient_rows)]
            first_summary_row[0] = f"\\midrule\n{first_summary_row[0]}"
        caption = self.caption and escape_latex(self.caption)
        notes = "\\par\n".join(map(escape_latex, self.notes))
        notes = f"\\begin{{minipage}}{{\\linewidth}}\\footnotesize\n{notes}\n\\end{{minipage}}\n"
        latex: str = _make_styler(grid).to_latex(
            hrules=True,
            column_format="l" + "c" * len(self.headings),
            caption=caption,
            label=label,
            environment="longtable" if longtable else "table",
            position_float=None if longtable else "centering",
        )
        if longtable:
            return f"{latex}\\noindent{notes}"
        return latex.removesuffix("\\end{table}\n") + f"\\par\\medskip\n{notes}\\end{{table}}\n"

    def to_html(self) -> str:
        """An HTML fragment with its own styles.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> "<table" in table.to_html()
        True
        """
        grid = self._make_grid(
            html.escape, lambda text, marks: html.escape(text) + (marks and f"<sup>{marks}</sup>")
        )
        # Inline, because editors and mail programs drop style sheets on pasting.
        attributes = (
            'class="leanfit-table" style="border-collapse: collapse; '
            f'border-top: {_RULE}; border-bottom: {_RULE}"'
        )
        styler = _make_styler(grid).set_table_attributes(attributes)
        styles = {
            "th, td": "padding: 0.1em 0.8em; text-align: center; font-weight: normal",
            "tbody th": "text-align: left",
            "thead th": f"border-bottom: {_RULE}",
            f"tbody tr:nth-last-child({len(self.summary_rows)})": f"border-top: {_RULE}",
        }
        styler.set_uuid(f"leanfit_{len(self.summary_rows)}")  # equal ids have equal styles
        styler.set_table_styles([{"selector": k, "props": v} for k, v in styles.items()])
        table = styler.to_html(caption=self.caption and html.escape(self.caption))
        notes = "<br>\n".join(map(html.escape, self.notes))
        # The classes stop a notebook from typesetting a name that holds dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">\n{table}'
            f'<p style="font-size: smaller">{notes}</p>\n</div>\n'
        )

    def to_markdown(self) -> str:
        """A pipe table, as GitHub, Pandoc and Quarto read it.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> "| Hits" in table.to_markdown()
        True
        """
        grid = self._make_grid(escape_markdown, lambda text, marks: text + escape_markdown(marks))
        grid = _pad_columns(grid)
        rule = [f":{'-' * (len(text) - 2)}{':' if j else '-'}" for j, text in enumerate(grid[0])]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (grid[0], rule, *grid[1:]))
        caption = [escape_markdown(self.caption)] if self.caption else []
        return "\n\n".join([*caption, table, *map(escape_markdown, self.notes)]) + "\n"

    def to_csv(self) -> str:
        """Comma-separated text, in which no cell is a spreadsheet formula.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> table.to_csv().splitlines()[0]
        ',A'
        """

        def format_number(text: str, marks: str) -> str:
            # A spreadsheet reads "(0.5)" as -0.5, and "-0.5*" as a formula.
            is_misread = text.startswith(("(", "-∞")) or (marks and text.startswith("-"))
            return f"'{text}{marks}" if is_misread else text + marks

        stream = io.StringIO()
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerows(self._make_grid(escape_spreadsheet, format_number))
        texts = [self.caption, *self.notes] if self.caption else self.notes
        writer.writerows([escape_spreadsheet(text)] for text in texts)
        return stream.getvalue()

    def to_docx(self, path: FilePath) -> None:
        """Write a Word document with an editable table. It needs the `word` extra.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> table.to_docx("table.docx")
        """
        import_optional("docx", "word")
        rows = self.coefficient_rows, self.summary_rows
        with open_atomic(path) as stream:
            write_docx(stream.buffer, self.headings, *rows, self.notes, self.caption)

    def save(self, path: FilePath) -> None:
        """Write the format that the extension names: .tex, .html, .md, .csv, .txt or .docx.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> table = lf.make_table({"A": lf.ols("Salary ~ Hits", lf.datasets.load("hitters"))})
        >>> table.save("table.tex")
        """
        renderers: dict[str, Callable[[], str]] = {
            ".tex": self.to_latex,
            ".html": lambda: f'<!DOCTYPE html>\n<meta charset="utf-8">\n{self.to_html()}',
            ".md": self.to_markdown,
            ".csv": lambda: f"\ufeff{self.to_csv()}",  # the byte order mark tells Excel it is UTF-8
            ".txt": lambda: f"{self}\n",
        }
        suffix = check_choice("The extension", Path(path).suffix.lower(), [*renderers, ".docx"])
        if suffix == ".docx":
            self.to_docx(path)
            return
        with open_atomic(path) as stream:
            stream.write(renderers[suffix]())

    def __repr__(self) -> str:
        header, *lines = ("  ".join(row) for row in _pad_columns(self._make_grid(str, str.__add__)))
        rule, count = "-" * len(header), len(self.coefficient_rows)
        caption = [self.caption] if self.caption else []
        parts = [*caption, header, rule, *lines[:count], rule, *lines[count:], rule, *self.notes]
        return "\n".join(part.rstrip() for part in parts)

    def _repr_html_(self) -> str:
        return self.to_html()

    def _make_grid(
        self, escape: Callable[[str], str], format_number: Callable[[str, str], str]
    ) -> list[list[str]]:
        """The header and the rows as text of one format, each starting with its label."""

        def convert_cell(cell: TableCell) -> str:
            if cell.is_numeric and cell.text:
                return format_number(cell.text, cell.marks)
            return escape(cell.text)

        body = [[escape(row.label), *map(convert_cell, row.cells)] for row in self.rows]
        return [["", *map(escape, self.headings)], *body]


def _make_styler(grid: list[list[str]]) -> Styler:
    """The labels are set by position, because they need not be unique."""
    header, *rows = grid
    styler = Styler(pd.DataFrame([row[1:] for row in rows]), cell_ids=False)
    styler.format_index(lambda index: rows[index][0], axis=0)
    return styler.format_index(lambda index: header[index + 1], axis=1)


def _pad_columns(grid: list[list[str]]) -> list[list[str]]:
    widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
    return [
        [row[0].ljust(widths[0]), *map(str.center, row[1:], widths[1:], strict=True)]
        for row in grid
    ]
