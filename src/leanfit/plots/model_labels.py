"""Short labels that list the terms of each subset."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from leanfit.fitting.path import CandidatePath
from leanfit.plots.canvas import LegendEntries
from leanfit.plots.labels import label_points
from leanfit.plots.names import abbreviate_names, shorten_names
from leanfit.runtime.arrays import Array

_MAX_LABELS, _MAX_LEGEND_ENTRIES, _MAX_LISTED_TERMS, _MAX_LABEL_LENGTH = 120, 24, 10, 44
_AXIS_WIDTH_CHARACTERS = 130


def label_models(
    ax: Axes, path: CandidatePath, ranked: Array, x: Array, y: Array, vertical_side: str
) -> LegendEntries:
    """Label the `ranked` rows, best first, and return the legend of abbreviations.

    Labels that are too long to fit horizontally are rotated, on `vertical_side` of their points.
    """
    models, position_count = path.candidates.columns["terms"], len(set(x[ranked]))
    labels, legend = _make_abbreviated_labels(models, ranked, path.design.layout.terms)
    # Only horizontal labels can distinguish models of equal size, so those get twice the width.
    has_ties = len(ranked) > position_count
    width = max(map(len, labels.values()), default=0) * position_count
    is_horizontal = width <= _AXIS_WIDTH_CHARACTERS * (2 if has_ties else 1)
    in_order = sorted(ranked)
    is_nested = all(set(models[a]) < set(models[b]) for a, b in pairwise(in_order))
    is_complete = is_horizontal and len(labels) == len(ranked)
    if is_nested and not is_complete and len(models[in_order[0]]) < 2:
        labels, legend, is_horizontal = _make_incremental_labels(models, in_order), [], False
    # Vertical labels fit only for the best model of each size.
    rows = ranked if is_horizontal else ranked[np.sort(np.unique(x[ranked], return_index=True)[1])]
    rows = rows[np.isin(rows, list(labels))]
    side = "right" if is_horizontal else vertical_side
    label_points(ax, [labels[row] for row in rows], x[rows], y[rows], side, offset=has_ties)
    return dict.fromkeys(legend, Line2D([], [], linestyle=""))


def _make_abbreviated_labels(
    models: Sequence[Sequence[str]], ranked: Array, terms: Sequence[str]
) -> tuple[dict[int, str], list[str]]:
    """Labels such as "H-W" or "all but H-W" for as many rows as a legend can decode, and it."""
    listings, used = {}, set[str]()
    for row in ranked[:_MAX_LABELS]:
        prefix, names = "", list(models[row])
        if len(names) > max(_MAX_LISTED_TERMS, len(terms) - len(names) + 3):
            names = [term for term in terms if term not in models[row]]
            prefix = "all but " if names else "all"
        if len(used.union(names)) <= _MAX_LEGEND_ENTRIES:
            listings[row] = prefix, names
            used.update(names)
    codes, labels = abbreviate_names(used), {}
    for row, (prefix, names) in listings.items():
        if len(label := prefix + "-".join(codes[name] for name in names)) <= _MAX_LABEL_LENGTH:
            labels[row] = label
    legend = map("{}: {}".format, codes.values(), shorten_names(codes), strict=True)
    return labels, sorted(legend, key=str.lower)


def _make_incremental_labels(models: Sequence[Sequence[str]], rows: list[int]) -> dict[int, str]:
    """Labels such as "+ Hits", for nested models."""
    added = [
        ", ".join(term for term in current if term not in previous)
        for previous, current in pairwise([(), *(models[row] for row in rows)])
    ]
    names = shorten_names(added, 24)
    return {row: f"+ {name}" for row, name in zip(rows, names, strict=True) if name}
