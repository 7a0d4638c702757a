"""Format 1: its schema, its migration, and the consistency checks that replace checksums."""

from itertools import zip_longest
from typing import Any, TypedDict, cast

import numpy as np

from leanfit.data.coding import build_layout
from leanfit.data.encoding import Encoding
from leanfit.data.evaluation import evaluate_variables
from leanfit.data.formulas.expressions import Expression
from leanfit.data.formulas.parser import get_labels
from leanfit.data.values import Factor, as_factor, as_numbers
from leanfit.data.variables import Variables
from leanfit.errors import InputError
from leanfit.storage.formula_migration import migrate_formula
from leanfit.storage.schema import FORMAT_VERSION, FormulaSection, ModelDocument, SummarySection
from leanfit.storage.type_check import EntryError, check_type


class ScaleState(TypedDict):
    centre: float
    unit: float


class RawPolynomialState(TypedDict):
    degree: int


class PolynomialState(TypedDict):
    centre: float
    height: float
    shifts: list[float]
    norms: list[float]


class SplineState(TypedDict):
    knots: list[float]
    degree: int
    intercept: bool


class CubicSplineState(TypedDict):
    lower_bound: float
    upper_bound: float
    cyclic: bool
    knots: list[float]
    constraints: list[list[float]] | list[float] | None


class YeoJohnsonState(TypedDict):
    power: float
    shifted: bool


type TransformState = (
    float
    | list[float]
    | ScaleState
    | RawPolynomialState
    | PolynomialState
    | SplineState
    | CubicSplineState
    | YeoJohnsonState
)


class Format1Encoding(TypedDict):
    plain: list[str]
    term_of: list[int]
    levels: dict[str, list[str]]
    state: dict[str, list[TransformState]]
    classes: list[str]


class Format1Document(TypedDict):
    format: str
    format_version: int
    leanfit_version: str
    method: str
    family: str
    n: int
    n_dropped: int
    coef: list[tuple[str, float]]
    selected: list[str]
    criteria: dict[str, float | None]
    needs_offset: bool
    formula: FormulaSection
    encoding: Format1Encoding
    summary: SummarySection


def migrate_document(content: dict[str, Any]) -> ModelDocument:
    """Validate a format 1 file and convert it to the current format."""
    check_type(content, Format1Document)
    _check_summary(cast(Format1Document, content))
    _check_terms(cast(Format1Document, content))
    reason = "The model was saved in format 1, which has no {}. Fit it and save it again."
    prediction: dict[str, Any] = {
        "weights_column": None,
        "has_frequency_weights": False,
        "family_parameters": {},
        "conformal": reason.format("residual quantiles for conformal intervals"),
        "normal": reason.format("covariance for `method='normal'`"),
        "smearing": reason.format("smearing correction for `kind='original'`"),
    }
    defaults = {
        "format_version": FORMAT_VERSION,
        "read_options": {},
        "completion": {"levels": {}, "imputation": None},
        "prediction": prediction,
        "loess": None,
        "survival": None,
    }
    document: dict[str, Any] = migrate_formula(content) | defaults
    document["encoding"] = document["encoding"] | {"response_names": []}
    return cast(ModelDocument, document)


def _check_summary(document: Format1Document) -> None:
    """The printed summary repeats the family, row counts, classes and nonzero coefficients."""
    summary, classes = document["summary"], document["encoding"]["classes"]
    method, family = document["method"], document["family"]
    heading = method if family == "gaussian" else f"{method} ({family})"
    if not summary["title"].lower().startswith(f"{heading.lower()}: "):
        raise EntryError("and method do not match summary['title']", "family")
    row_counts = f"{document['n']:,} rows used, {document['n_dropped']:,} dropped"
    if not any(fact.startswith(row_counts) for fact in summary["facts"]):
        raise EntryError("and n_dropped do not match summary['facts']", "n")
    if len(classes) != (2 if family == "binomial" else 0) or (
        classes and f"The event is {classes[1]!r}, against {classes[0]!r}." not in summary["facts"]
    ):
        raise EntryError("does not match family and summary['facts']", "encoding", "classes")
    table = summary["table"]
    if table is None or len(table["index"]) != len(table["data"]):
        raise EntryError("must have one row for each entry of its index", "summary", "table")
    if any(len(row) != len(table["columns"]) for row in table["data"]):
        raise EntryError("must have one value for each column in every row", "summary", "table")
    rows = zip(table["index"], table["data"], strict=True)
    printed_coefs = [[name, row[0]] for name, row in rows if row and row[0]]
    stored_coefs = [[name, value] for name, value in document["coef"] if value]
    for stored, printed in zip_longest(stored_coefs, printed_coefs):
        if stored != printed:
            raise EntryError(f"has {stored} where summary['table'] has {printed}", "coef")


def _check_terms(document: Format1Document) -> None:
    """The sections `formula`, `encoding` and `selected` must refer to the same variables."""
    formula, encoding = document["formula"], document["encoding"]
    terms, computed = formula["terms"], set(formula["computed"])
    if not all(terms):
        raise EntryError("is empty", "formula", "terms", terms.index([]))
    if [name for name, _ in document["coef"][:1]] != ["Intercept"]:
        raise EntryError("must start with the intercept", "coef")
    if not set(document["selected"]) <= set(map(":".join, terms)):
        raise EntryError("has a term that is not in formula['terms']", "selected")
    plain = set(encoding["plain"]) - computed - encoding["levels"].keys()
    if encoding["plain"] != [term[0] for term in terms if len(term) == 1 and term[0] in plain]:
        raise EntryError("does not match formula['terms']", "encoding", "plain")
    for label in computed.difference(formula["offsets"], *terms):
        if label.startswith("offset("):
            raise EntryError(f"lacks {label}", "formula", "offsets")
    for label, levels in encoding["levels"].items():
        if not levels or len(set(levels)) < len(levels):
            raise EntryError("must list distinct levels", "encoding", "levels", label)


def check_layout(encoding: Encoding, stored_terms: list[list[str]]) -> None:
    """Rebuild the design's columns from `encoding`, and compare them with the coefficients.

    The coefficients are named by the labels in `stored_terms`, which precede the migration.
    """
    formula, stored_layout = encoding.formula, encoding.layout
    values = {
        label: _evaluate_without_rows(encoding, label)
        for label in [*get_labels(encoding.other_terms), *formula.offsets]
    }
    layout = build_layout(formula, values, encoding.levels)
    columns = list(layout.columns)
    for j, index in enumerate(layout.term_indices.tolist()):
        for label, stored_label in zip(formula.terms[index], stored_terms[index], strict=True):
            columns[j] = columns[j].replace(label, stored_label, 1)
    for stored, rebuilt in zip_longest(stored_layout.columns, columns):
        if stored != rebuilt:
            raise EntryError(f"has {stored!r} where formula and encoding give {rebuilt!r}", "coef")
    if not np.array_equal(stored_layout.term_indices, layout.term_indices):
        raise EntryError("does not match the columns of the terms", "encoding", "term_of")


def _evaluate_without_rows(encoding: Encoding, label: str) -> Any:
    """A variable on zero rows, which still has its column count and contrasts."""
    formula, state = encoding.formula, encoding.state
    transforms = Expression.parse(label).transforms if label in formula.computed else ()
    if len(state.get(label, ())) != len(transforms):
        raise EntryError("must have one entry for each transform", "encoding", "state", label)
    no_rows = np.empty(0, np.intp)
    columns: dict[str, Any] = {
        name: Factor(no_rows, encoding.levels[name], name)
        if name in encoding.levels
        else np.empty(0)
        for name in formula.get_source_columns([label])
    }
    variables = Variables((), np.empty((0, 0)), columns, no_rows)
    try:
        value = evaluate_variables(formula, [label], variables, state)[label]
    except InputError as error:
        raise EntryError(
            f"cannot evaluate {label}: {str(error).rstrip('.')}", "encoding"
        ) from error
    return as_factor(value) if label in encoding.levels else as_numbers(value)
