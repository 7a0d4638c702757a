"""Sections of text, tables, images and code, rendered as one HTML page."""

import base64
import io
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pandas as pd
lazy import jinja2
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure

from leanfit.data.types import FilePath
from leanfit.errors import InputError, import_optional
from leanfit.fitting.display import format_cell
from leanfit.runtime.output import open_atomic
from leanfit.version import __version__
lazy from leanfit.plots.layout import SinglePassLayout

_MAX_TABLE_ROWS = 200
_OPTION = re.compile(r"`(\w+=[^`\s]*)`")
_DPI = 144
_PIXELS_PER_INCH = 96  # in CSS


@dataclass(frozen=True)
class TableBlock:
    headings: list[str]
    numeric: list[bool]
    rows: list[tuple[str, list[str]]]
    hidden_row_count: int
    marked: str | None  # the row or column to highlight


@dataclass(frozen=True)
class ImageBlock:
    png: str  # base64-encoded
    width: int
    caption: str


@dataclass(frozen=True)
class CodeBlock:
    text: str


@dataclass(frozen=True)
class WarningBlock:
    text: str


# A string is a paragraph, and a list of strings is a bulleted list.
Block = str | list[str] | TableBlock | ImageBlock | CodeBlock | WarningBlock


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def check_prerequisites(path: FilePath | None) -> None:
    """Check the optional dependencies and the output `path` before any model is fitted."""
    import_optional("matplotlib", "plot")
    if path is None:
        return
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The report's path must be a file path, not {type(path).__name__}.")
    directory = os.path.dirname(os.path.abspath(os.path.expanduser(path)))
    if not os.path.isdir(directory):
        raise InputError(f"Cannot write {path}: the directory {directory} does not exist.")


def make_table_block(
    frame: pd.DataFrame, index_heading: str = "", marked: str | None = None
) -> TableBlock:
    shown = frame.iloc[:_MAX_TABLE_ROWS]
    return TableBlock(
        [index_heading, *map(format_cell, frame.columns)],
        [kind.kind in "fiu" for kind in frame.dtypes],
        [
            (format_cell(name), [format_number(value) for value in row])
            for name, *row in shown.itertuples()
        ],
        len(frame) - len(shown),
        marked,
    )


def format_number(value: object) -> str:
    """Four significant digits; the page's script reproduces the full precision."""
    if not isinstance(value, float | np.floating) or np.isnan(value):
        return format_cell(value)
    text = f"{value:,.0f}" if 1e3 <= abs(float(value)) < 1e7 else f"{value + 0:.4g}"
    return text.replace("inf", "∞")


def render_plot(
    caption: str, plot: Callable[..., object], *arguments: object, **options: object
) -> ImageBlock:
    """Render without pyplot, so that no window opens and no figure stays registered."""
    figure, png = Figure(dpi=_DPI, layout=SinglePassLayout()), io.BytesIO()
    canvas = FigureCanvasAgg(figure)
    plot(*arguments, ax=figure, **options)
    # savefig would draw the figure twice.
    canvas.print_png(png, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
    return ImageBlock(base64.b64encode(png.getvalue()).decode("ascii"), width, caption)


def render_page(title: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["mark_options"] = lambda html: _OPTION.sub(r"<kbd>\1</kbd>", str(html))
    template = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title, sections=sections, version=__version__
    )


def write_page(html: str, path: FilePath) -> None:
    with open_atomic(path) as stream:
        stream.write(html)
