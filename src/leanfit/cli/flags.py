"""The table of flags, by the keyword that each one sets.

A keyword without an entry still gets a flag: its name with hyphens, a parser that follows from its
annotation, and the help of its docstring. An entry is needed only to depart from those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from leanfit.cli import parsers


@dataclass(frozen=True)
class Flag:
    parse: Callable[[str], Any]  # `bool` makes a --name/--no-name switch
    metavar: str | None = None
    help: str | None = None  # replaces the docstring's description
    spelling: str | None = None
    is_repeatable: bool = False  # repeated values are joined by commas before parsing


FLAGS = {
    # Reading
    "sep": Flag(str, "CHAR"),
    "decimal": Flag(str, "CHAR", "The decimal mark."),
    "thousands": Flag(str, "CHAR", "The thousands mark."),
    "encoding": Flag(str, "NAME"),
    "sheet": Flag(parsers.parse_value, "NAME|NUMBER"),
    "header": Flag(parsers.parse_header, "ROW|none", "The row of column names, from 1."),
    "no_header": Flag(bool, help="The same as --header none: columns are named column_1, ..."),
    "missing": Flag(
        parsers.parse_missing_codes,
        "[COLUMN=]CODES",
        "The codes of a missing value, for all columns or by column. May be repeated.",
        is_repeatable=True,
    ),
    "scheduler": Flag(str, "ADDRESS", "Read FILE on this Dask cluster."),
    # Rows and folds
    "weights": Flag(str, "COLUMN", "The column of row weights."),
    "offset": Flag(str, "COLUMN", "The column of offsets."),
    "cv": Flag(parsers.parse_value, "K", "K folds, 'loo', or the column of fold labels."),
    "holdout": Flag(float, "FRACTION", "Test on this fraction of the rows, in place of --cv."),
    "repeats": Flag(int, "N", "Repeat the folds or the holdout N times."),
    "groups": Flag(str, "COLUMN", "Keep rows with the same value of COLUMN in one fold."),
    "stratify": Flag(parsers.parse_value, "COLUMN|true|false", "Balance the folds by COLUMN."),
    "seed": Flag(int, "N", "The seed of the folds and of any other random draw."),
    "n_jobs": Flag(int, "N", "The number of threads. [default: all cores]", "--jobs"),
    "progress": Flag(bool, help="Show progress bars on standard error."),
    # Methods
    "family": Flag(str, "NAME", "The response's distribution: {families}."),
    "loss": Flag(str, "NAME", "What cross-validation scores: {losses}."),
    "intercept": Flag(bool, help='--no-intercept is the same as "- 1" in the formula.'),
    "treatment": Flag(parsers.parse_names, "TERMS", is_repeatable=True),
    "force_in": Flag(parsers.parse_names, "TERMS", is_repeatable=True),
    "lam": Flag(parsers.parse_numbers, "VALUES"),
    "alpha": Flag(parsers.parse_numbers, "VALUES"),
    "gamma": Flag(parsers.parse_numbers, "VALUES"),
    "relax": Flag(parsers.parse_numbers, "VALUES"),
    "penalty_factor": Flag(parsers.parse_column_numbers, "NAME=V,...", is_repeatable=True),
    "column_groups": Flag(parsers.parse_group_labels, "LABELS|NAME=LABEL,...", is_repeatable=True),
    "lower": Flag(parsers.parse_column_numbers, "V|NAME=V,..."),
    "upper": Flag(parsers.parse_column_numbers, "V|NAME=V,..."),
    "span": Flag(parsers.parse_value, "VALUES"),
    "grid": Flag(
        parsers.parse_named_numbers,
        "NAME=VALUES",
        "The values to try for a constant. May be repeated.",
        is_repeatable=True,
    ),
    "bounds": Flag(
        parsers.parse_named_numbers,
        "NAME=LOW,HIGH",
        "The range to search for a constant. May be repeated.",
        is_repeatable=True,
    ),
    "method": Flag(parsers.parse_names, "NAMES", "Subcommands, such as lasso. [default: ols]"),
    "test": Flag(str, "FILE", "Held-out rows, on which each model is scored too."),
    # Steps after the fit
    "select": Flag(
        parsers.parse_selection_rule,
        "RULE",
        "{criteria}; or size=N, lam=V, components=N, index=N, validation=FILE. "
        "[default: cv; without --cv, bic for a subset search]",
    ),
    "infer": Flag(bool, help="Add intervals that allow for the selection."),
    "infer_method": Flag(str, help="How to allow for the selection. [default: a valid method]"),
    "bootstrap": Flag(int, "N", "Repeat the whole procedure on N resamples of the rows."),
    "reselect": Flag(bool, help="--no-reselect holds the chosen model fixed in the bootstrap."),
    # Tables
    "headings": Flag(parsers.parse_names, "NAMES", "One for each model. [default: the file names]"),
    "variables": Flag(parsers.parse_names, "TERMS", is_repeatable=True),
    "labels": Flag(parsers.parse_labels, "NAME=TEXT,...", is_repeatable=True),
    "format": Flag(str, "text|latex|html|markdown|csv", "What to print. [default: text]"),
    # Predicting
    "id": Flag(
        parsers.parse_names, "COLUMNS", "Copy these columns to the output.", is_repeatable=True
    ),
    "unseen": Flag(str),  # "nan" is not a number here
    "times": Flag(
        parsers.parse_numbers, "VALUES", "Predict a Cox model's survival at these times."
    ),
    "interval": Flag(bool, help="Add the bounds of a prediction interval."),
    "probabilities": Flag(bool, help="Add a column with the probability of each class."),
    # Output
    "intervals": Flag(bool, help="--no-intervals saves the model without conformal intervals."),
    "json": Flag(bool, help="Print one JSON object."),
    "save": Flag(str, "MODEL.json", "Save the model for 'leanfit predict'."),
    "report": Flag(str, "OUT.html", "Write a page with the results and plots."),
    "output": Flag(
        str, "PATH", "The file to write. [default: stdout; for report, report.html]", "-o --output"
    ),
}

# Keywords that would be ambiguous as a flag's name, by (function, keyword).
KEYWORD_ALIASES = {
    ("bootstrap", "n"): "bootstrap",
    ("folds", "k"): "cv",
    ("holdout", "fraction"): "holdout",
    ("infer", "method"): "infer_method",
    ("predict_interval", "method"): "interval_method",
    ("report", "path"): "output",
}

# Parameters that positional arguments supply, or whose values exist only in Python.
NON_FLAG_PARAMETERS = {"self", "formula", "data", "y", "new", "model", "models", "path", "source"}


def get_spellings(name: str) -> list[str]:
    """The spellings of the flag that sets `name`, the long one last."""
    spelling = FLAGS[name].spelling if name in FLAGS else None
    return spelling.split() if spelling else [f"--{name.replace('_', '-')}"]
