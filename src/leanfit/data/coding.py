"""How terms become columns: the coding of factors, and the columns' names."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import sparse
lazy from formulaic.transforms import ContrastsRegistry

from leanfit.data.formulas.parser import Formula, Term
from leanfit.data.formulas.syntax import shorten_text
from leanfit.data.layout import Layout
from leanfit.data.levels import AVERAGE_CODE, MISSING_LEVEL, UNSEEN_CODE, EncodedFactor
from leanfit.data.values import Factor
from leanfit.errors import InputError, format_list
from leanfit.runtime.arrays import Array, Matrix, check_memory

type Levels = Mapping[str, tuple[str, ...]]
type Values = Mapping[str, Array | Factor]
type EncodedValues = Mapping[str, Array | EncodedFactor]

MAX_ENCODED_COLUMNS = 1_000_000
_CONTRAST_PREFIXES = {"poly": "", "sum": "S.", "helmert": "H.", "diff": "D."}


def find_levels(formula: Formula, values: Values, known: Levels) -> dict[str, tuple[str, ...]]:
    """The levels of each factor: the `known` ones, or else those present.

    A boolean is a factor only if some term needs both its levels; otherwise it counts as 0 and 1.
    """
    factors = {label: value for label, value in values.items() if isinstance(value, Factor)}
    levels = {
        label: factor.levels if factor.is_logical else known.get(label) or _list_levels(factor)
        for label, factor in factors.items()
    }
    if numeric := {label for label, factor in factors.items() if factor.is_logical}:
        for term, reduced in find_reduced_factors(formula, formula.terms, levels).items():
            numeric -= set(term) - reduced
    return {label: names for label, names in levels.items() if label not in numeric}


def _list_levels(factor: Factor) -> tuple[str, ...]:
    levels = factor.get_present_levels()
    return tuple(dict.fromkeys((*levels, MISSING_LEVEL))) if (factor.codes < 0).any() else levels


def find_reduced_factors(
    formula: Formula, terms: Sequence[Term], levels: Levels
) -> dict[Term, set[str]]:
    """Which factors of each term get contrasts: as in R, those whose margin is in an earlier term.

    Without an intercept, the first factor keeps all its levels.
    """
    if not levels:
        return {term: set() for term in terms}
    earlier: defaultdict[str, list[frozenset[str]]] = defaultdict(list)  # the terms with a label
    all_terms = {frozenset(term) for term in formula.terms}
    needs_full_factor, codings = not formula.intercept, {}
    for term in terms:
        key, reduced = frozenset(term), set()
        for label in term:
            if len(levels.get(label, ())) < 2:
                continue
            margin = key - {label}
            candidates = min((earlier[other] for other in margin), key=len, default=[])
            if needs_full_factor:
                needs_full_factor = False
            elif not margin or margin in all_terms or any(margin <= other for other in candidates):
                reduced.add(label)
        for label in term:
            earlier[label].append(key)
        codings[term] = reduced
    return codings


def build_layout(formula: Formula, values: Values, levels: Levels) -> Layout:
    """Name the columns, given the values of the variables that are not plain."""
    terms = [term for term in formula.terms if term[0] in values or len(term) > 1]
    codings = find_reduced_factors(formula, terms, levels)
    usages = dict.fromkeys((label, label in codings[term]) for term in terms for label in term)
    names_by_usage = {
        (label, is_reduced): _name_columns(label, values[label], levels, is_reduced)
        for label, is_reduced in usages
    }
    names = {
        term: [names_by_usage[label, label in codings[term]] for label in term] for term in terms
    }
    widths = [math.prod(map(len, names.get(term, []))) for term in formula.terms]
    if (encoded_count := sum(widths) - len(widths) + len(terms)) > MAX_ENCODED_COLUMNS:
        raise InputError(
            f"The factors, splines and interactions expand to {encoded_count:,} columns; the limit "
            f"is {MAX_ENCODED_COLUMNS:,}. Cross fewer variables, or merge levels."
        )
    columns: list[str] = []
    for term in formula.terms:
        if term in names:
            columns += [":".join(parts[::-1]) for parts in product(*names[term][::-1])]
        else:
            columns.append(term[0])
    if "Intercept" in columns:
        raise InputError("A column is named 'Intercept', like the model's own; rename or drop it.")
    indices = {frozenset(term): index for index, term in enumerate(formula.terms)}
    parents = {
        index: tuple(indices[margin] for margin in _list_margins(term) if margin in indices)
        for index, term in enumerate(formula.terms)
        if len(term) > 1
    }
    term_indices = np.repeat(np.arange(len(widths)), widths)
    return Layout(tuple(columns), tuple(map(":".join, formula.terms)), term_indices, parents)


def build_term_columns(term: Term, values: EncodedValues, reduced: Collection[str]) -> Array:
    """The term's columns by rows. The first variable varies fastest."""
    block, *rest = (encode_variable(values[label], label in reduced) for label in term)
    for columns in rest:
        block = (columns[:, None] * block).reshape(len(columns) * len(block), block.shape[1])
    return block


def build_sparse_term(
    term: Term, values: EncodedValues, reduced: Collection[str]
) -> tuple[Matrix, Matrix]:
    """Two sparse factors of the transpose of `build_term_columns`.

    In the first, the averaged rows of a factor have an indicator in place of its dense means.
    """
    variables = [_encode_sparse_variable(values[label], label in reduced) for label in term]
    (block, *rest), expansions = zip(*variables, strict=True)
    for columns in rest:
        # Each entry of `block` multiplies the same row of `columns`.
        rows = columns[np.arange(block.shape[0]).repeat(np.diff(block.indptr))]
        counts = np.diff(rows.indptr)
        entries = rows.data * block.data.repeat(counts)
        indices = rows.indices * block.shape[1] + block.indices.repeat(counts)
        shape = block.shape[0], block.shape[1] * columns.shape[1]
        block = sparse.csr_array((entries, indices, rows.indptr[block.indptr]), shape)
    return block, reduce(partial(sparse.kron, format="csr"), expansions[::-1])


def count_row_nonzeros(term: Term, values: EncodedValues, reduced: Collection[str]) -> int:
    """An upper bound on the term's nonzeros in a row without an averaged level."""
    count = 1
    for label in term:
        if not isinstance(value := values[label], Factor):
            count *= math.prod(value.shape[1:])
        elif _has_contrast_matrix(value, label in reduced):
            count *= len(value.levels)
    return count


def _list_margins(term: Term) -> list[frozenset[str]]:
    return [frozenset(part) for size in range(1, len(term)) for part in combinations(term, size)]


def _build_contrast_matrix(factor: Factor, levels: tuple[str, ...]) -> pd.DataFrame:
    check_memory("The contrast matrix", len(levels), len(levels))
    return getattr(ContrastsRegistry, factor.contrast.kind)().get_coding_matrix(list(levels))


def _list_indicator_codes(factor: Factor, levels: tuple[str, ...], is_reduced: bool) -> list[int]:
    base = factor.contrast.base or 1
    if isinstance(base, int) and base <= len(levels):
        base = levels[base - 1]
    elif base not in levels:
        base = factor.match_level(base)
    if base not in levels:
        raise InputError(f"The baseline {base!r} is not among the levels {format_list(levels)}.")
    return [code for code, level in enumerate(levels) if not is_reduced or level != base]


def _name_columns(label: str, value: Array | Factor, levels: Levels, is_reduced: bool) -> list[str]:
    if not isinstance(value, Factor):
        return [f"{label}[{j + 1}]" for j in range(value.shape[1])] if value.ndim == 2 else [label]
    if value.is_logical and (is_reduced or label not in levels):
        return [label]
    names, contrast = levels[label], value.contrast
    if contrast.level_count not in (None, len(names)) or len(names) < contrast.min_level_count:
        raise InputError(
            f"The number in {shorten_text(label)} does not fit its {len(names)} levels, "
            f"{format_list(names)}. To choose the baseline by its label, put the label in quotes."
        )
    if is_reduced and contrast.kind != "treatment":
        prefix = _CONTRAST_PREFIXES[contrast.kind]
        return [f"{label}[{prefix}{name}]" for name in _build_contrast_matrix(value, names).columns]
    prefix = "T." if is_reduced else ""
    codes = _list_indicator_codes(value, names, is_reduced)
    return [f"{label}[{prefix}{names[code]}]" for code in codes]


def _has_contrast_matrix(factor: Factor, is_reduced: bool) -> bool:
    return is_reduced and factor.contrast.kind != "treatment"


def _list_column_codes(factor: EncodedFactor, is_reduced: bool) -> Array:
    """The level that each indicator column stands for; UNSEEN_CODE if it stands for none.

    A fold may lack levels of the layout. It then has the indicators that a fit to its rows alone
    would have, each in the column of the same name or else in a vacant one.
    """
    layout_codes = _list_indicator_codes(factor, factor.column_levels, is_reduced)
    if factor.levels == factor.column_levels:
        return np.array(layout_codes, np.intp)
    unassigned = {level: code for code, level in enumerate(factor.levels)}
    if is_reduced:
        (base,) = set(range(len(factor.column_levels))).difference(layout_codes)
        if unassigned.pop(factor.column_levels[base], None) is None:
            del unassigned[factor.levels[0]]
    names = [factor.column_levels[code] for code in layout_codes]
    codes = np.array([unassigned.pop(name, UNSEEN_CODE) for name in names], np.intp)
    codes[np.flatnonzero(codes == UNSEEN_CODE)[: len(unassigned)]] = list(unassigned.values())
    return codes


def encode_variable(value: Array | EncodedFactor, is_reduced: bool) -> Array:
    """Columns by rows."""
    if not isinstance(value, Factor):
        return np.atleast_2d(value.T)
    if _has_contrast_matrix(value, is_reduced):
        level_count = len(value.levels)
        coding = np.zeros((level_count + 1, len(value.column_levels) - 1))
        if level_count > 1:
            coding[:-1, : level_count - 1] = _build_contrast_matrix(value, value.levels)
        if value.proportions is not None:
            coding[AVERAGE_CODE] = value.proportions @ coding[:-1]
        return np.asarray(coding[value.codes].T)
    column_codes = _list_column_codes(value, is_reduced)
    indicators: Array = column_codes[:, None] == value.codes
    if value.proportions is None or not (is_averaged := value.codes == AVERAGE_CODE).any():
        return indicators
    means = np.append(value.proportions, (0, 0))[column_codes]
    return np.where(is_averaged, means[:, None], indicators)


def _encode_sparse_variable(
    value: Array | EncodedFactor, is_reduced: bool
) -> tuple[Matrix, Matrix]:
    """CSR factors of the rows by columns; the second is the identity unless rows are averaged."""
    if not isinstance(value, Factor) or _has_contrast_matrix(value, is_reduced):
        block = sparse.csr_array(encode_variable(value, is_reduced).T)
        return block, sparse.eye_array(block.shape[1], format="csr")
    column_codes = _list_column_codes(value, is_reduced)
    expansion = sparse.eye_array(len(column_codes), format="csr")
    if value.proportions is not None and (value.codes == AVERAGE_CODE).any():
        means = sparse.csr_array([np.append(value.proportions, (0, 0))[column_codes]])
        expansion = sparse.vstack([expansion, means], format="csr")
        column_codes = np.append(column_codes, len(value.levels))  # the last row of `coding`
    columns = np.flatnonzero(column_codes != UNSEEN_CODE)
    shape = len(value.levels) + 1, len(column_codes)
    coding = sparse.csr_array((np.ones(len(columns)), (column_codes[columns], columns)), shape)
    return coding[value.codes], expansion
