"""The functions of a formula that make factors and choose their contrasts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from leanfit.data.values import (
    Contrast,
    Factor,
    as_factor,
    as_numbers,
    format_level,
    is_missing,
    make_factor,
)
from leanfit.errors import check_choice, check_count
from leanfit.runtime.arrays import Array

CONTRASTS = {
    f"contr.{kind}": Contrast(kind) for kind in ("treatment", "sum", "helmert", "poly", "diff")
}


def _convert_to_factor(x: Any, levels: Any = None, labels: Any = None) -> Factor:
    if isinstance(levels, Contrast):
        return _set_contrasts(x, levels, levels=labels)
    factor = as_factor(x)
    if levels is not None:
        selected = [
            factor.match_level(level) for level in _as_list(levels) if not is_missing(level)
        ]
        names = selected if labels is None else _as_list(labels)
        if len(names) != len(selected) or len(set(selected)) != len(selected):
            raise ValueError("levels must be distinct, and labels must have one entry for each")
        factor = make_factor(factor.recode(selected, unknown_code=-1), names, factor.name)
    elif labels is not None:
        raise ValueError("labels needs levels too, so that new data gets the same labels")
    return replace(factor, contrast=Contrast(), is_logical=False, declared=True)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, Factor | np.ndarray):
        raise TypeError("levels and labels must be constants, such as c('a', 'b')")
    return value if isinstance(value, list) else [value]


def _set_contrasts(
    x: Any, contr: Any = None, *, contrasts: Any = None, levels: Any = None
) -> Factor:
    contrast = contr or contrasts or Contrast()
    if isinstance(contrast, list):
        return _convert_to_factor(x, contrast)
    if not isinstance(contrast, Contrast):
        contrast = CONTRASTS[check_choice("The contrast of C()", contrast, CONTRASTS)]
    return replace(_convert_to_factor(x, levels), contrast=contrast)


def _make_contrast(kind: str, n: Any = None) -> Contrast:
    return Contrast(kind, level_count=None if n is None else check_count("A contrast's n", n, 1))


def _make_treatment_by_label(base: Any = None, reference: Any = None) -> Contrast:
    label = reference if base is None else base
    return Contrast(base=None if label is None else format_level(label))


def _make_treatment(n: Any = None, base: Any = None, reference: Any = None) -> Contrast:
    """After a level count, `base` is a level's number, as in R; alone, a label, as in formulaic."""
    if not isinstance(n, float):
        return _make_treatment_by_label(base if n is None else n, reference)
    number = check_count("The base of contr.treatment()", 1 if base is None else base, 1)
    return replace(_make_contrast("treatment", n), base=number)


def _relevel_factor(x: Any, ref: Any) -> Factor:
    """`ref` is a label, or a level's number counting from 1."""
    factor = _convert_to_factor(x)
    if isinstance(ref, float):
        number, present = check_count("The ref of relevel()", ref, 1), factor.get_present_levels()
        # New data may have fewer levels. It is recoded by label, so its order does not matter.
        first = present[number - 1 : number]
        contrast = Contrast(min_level_count=number)
    else:
        contrast = Contrast(base=factor.match_level(ref))
        first = tuple(level for level in factor.levels if level == contrast.base)
    return replace(
        factor.with_levels(tuple(dict.fromkeys(first + factor.levels))), contrast=contrast
    )


def convert_to_text(x: Any) -> Factor:
    """R's character vector: a factor that was not declared, with sorted levels."""
    factor = as_factor(x)
    return make_factor(factor.codes, factor.levels, factor.name, sorts_levels=True)


def combine_strata(first: Any, *others: Any) -> Factor:
    """A level for each combination that occurs."""
    factor = _convert_to_factor(first)
    for other in map(as_factor, others):
        width, is_complete = len(other.levels), (factor.codes >= 0) & (other.codes >= 0)
        pairs = factor.codes.astype(np.intp) * width + other.codes
        present = np.unique(pairs[is_complete])
        names = [
            f"{factor.levels[pair // width]}, {other.levels[pair % width]}" for pair in present
        ]
        factor = make_factor(np.where(is_complete, present.searchsorted(pairs), -1), names)
    return replace(factor, name="strata()", declared=True)


def cut_at_breaks(
    x: Any,
    breaks: list[float],
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
) -> Array | Factor:
    if not isinstance(breaks, list) or not len(set(breaks)) == len(breaks) > 1:
        raise ValueError(
            "breaks must be a number of intervals, or distinct values as in c(0, 5, 9)"
        )
    x, edges = as_numbers(x), np.sort(breaks)
    codes = edges.searchsorted(x, "left" if right else "right") - 1
    codes[codes == len(edges) - 1] = -1
    opening, closing = "(]" if right else "[)"
    names = [f"{opening}{format_level(a)}, {format_level(b)}{closing}" for a, b in pairwise(edges)]
    if include_lowest:
        index = 0 if right else len(names) - 1
        codes[x == edges[0 if right else -1]] = index
        names[index] = f"[{names[index][1:-1]}]"
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    if labels is not None and len(_as_list(labels)) != len(names):
        raise ValueError(f"labels must have one entry for each of the {len(names)} intervals")
    return replace(make_factor(codes, names if labels is None else _as_list(labels)), declared=True)


FACTOR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_make_contrast, contrast.kind) for name, contrast in CONTRASTS.items()},
    "contr.treatment": _make_treatment,
    "Treatment": _make_treatment_by_label,
    "factor": _convert_to_factor,
    "as.factor": _convert_to_factor,
    "as.character": convert_to_text,
    "C": _set_contrasts,
    "cut": cut_at_breaks,
    "relevel": _relevel_factor,
    "strata": combine_strata,
}
