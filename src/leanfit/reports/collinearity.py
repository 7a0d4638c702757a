"""Variance inflation factors by term, and aliased columns."""

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.errors import format_list
from leanfit.reports.page import Block, Section, WarningBlock, make_table_block
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.subsets.dependencies import find_dependencies

_HIGH_VIF = 10
_MAX_COLUMNS = 2000
_MAX_EXPONENT = 700
_SCALED_HEADING = "GVIF^(1/df)"


def compute_gvif(design: Design) -> pd.DataFrame:
    """Fox and Monette's generalized VIF of each term that varies, which its coding does not affect.

    Aliased columns are omitted, and a term that has no others gets an infinite GVIF.
    """
    sample, layout = design.sample, design.layout
    full, varying = solve_least_squares(sample), np.flatnonzero(sample.rms[: sample.p])
    norms = np.sqrt(sample.total_weight) * sample.rms
    inverse_factor = full.invert_r_factor() * norms[full.kept, None]
    unit_columns = sample.r_factor[:, varying] / norms[varying]
    correlations, terms = unit_columns.T @ unit_columns, layout.term_indices[varying]
    rows = {}
    for term in np.unique(terms):
        is_kept = layout.term_indices[full.kept] == term
        members, inverse_rows = varying.searchsorted(full.kept[is_kept]), inverse_factor[is_kept]
        blocks = correlations[np.ix_(members, members)], inverse_rows @ inverse_rows.T
        log_gvif = sum(np.linalg.slogdet(block)[1] for block in blocks) if len(members) else np.inf
        largest = np.abs(correlations[terms == term]).max(axis=0) - 2 * (terms == term)
        rows[layout.terms[term]] = (
            np.exp(log_gvif if log_gvif < _MAX_EXPONENT else np.inf),
            len(members),
            np.exp(log_gvif / max(len(members), 1)),
            layout.terms[terms[largest.argmax()]] if largest.max() >= 0 else "",
        )
    columns = ["GVIF", "df", _SCALED_HEADING, "Most correlated with"]
    frame = pd.DataFrame.from_dict(rows, "index", columns=columns)
    return frame.sort_values(_SCALED_HEADING, ascending=False, kind="stable")


def build_collinearity_section(design: Design) -> Section:
    sample, names = design.sample, np.array(design.layout.columns, object)
    constant = names[sample.rms[: sample.p] == 0]
    varying, blocks = sample.p - len(constant), list[Block]()
    if len(constant):
        blocks.append(WarningBlock(f"Constant, and so of no use: {format_list(constant, 20)}."))
    if varying < 2:
        blocks.append("With fewer than two columns that vary, there can be none.")
    elif sample.p + sample.intercept > sample.n:
        blocks.append(
            f"With {sample.p:,} columns and {sample.n:,} rows some must depend on others, "
            "so variance inflation factors (VIF) are undefined."
        )
    elif varying > _MAX_COLUMNS:
        blocks.append(f"Variance inflation factors are given for up to {_MAX_COLUMNS:,} columns.")
    else:
        blocks += [_describe_aliasing(design), *_describe_gvif(compute_gvif(design))]
    return Section("Collinearity", blocks)


def _describe_aliasing(design: Design) -> Block:
    names = np.array(design.layout.columns, object)
    facts = [
        f"{names[column]} (from {format_list(names[sources], 4)})"
        for column, sources in find_dependencies(design.sample).items()
        if len(sources)
    ]
    if not facts:
        return "No column is aliased."
    return WarningBlock(
        f"Aliased, that is, exact combinations of earlier columns: {format_list(facts, 20)}. "
        "Least squares leaves them out, as do the GVIFs."
    )


def _describe_gvif(frame: pd.DataFrame) -> list[Block]:
    scaled = frame[_SCALED_HEADING]
    conclusion = f"No term that is not aliased has one above {_HIGH_VIF}."
    if len(high := scaled.index[np.isfinite(scaled) & (scaled > _HIGH_VIF)]):
        conclusion = (
            f"It is above {_HIGH_VIF} for {format_list(high, 12)}. Their separate effects are "
            "hard to tell apart, and a search may take one for another; predictions suffer less."
        )
    return [
        "A term's generalized variance inflation factor (GVIF) measures how much the other terms "
        f"inflate the variance of its least-squares coefficients. {_SCALED_HEADING} is on the "
        f"scale of one column's VIF. {conclusion}",
        # Aliased terms go last, as they are listed above.
        make_table_block(frame.sort_values("df", key=lambda df: df == 0, kind="stable"), "Term"),
    ]
