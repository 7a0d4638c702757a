"""Rows below the header that are not data: subtotals, totals and footnotes."""

import re

import numpy as np
import pandas as pd

_NOTE = re.compile(
    r"#|\*|```|(sources?|notes?|data from|last updated)\b.*:|\(\d+ rows?\b|\x1a", re.I
)
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.I)
# Not a bare "Total", which statistical tables use as a level.
_SUBTOTAL = r"(?:sub-?total\b.*|.+ (?:sub-?)?total:?)"
_SUM_TOLERANCE = 1e-3  # cells are saved as rounded for display, so their sum is not exact


def find_data_rows(frame: pd.DataFrame, preceding: np.ndarray | None, is_last: bool) -> np.ndarray:
    """The indices of the data rows in a block of a file.

    `preceding` is the sum of `compute_frame_moments` over earlier blocks; None for the first.
    """
    rows, subtotals = np.arange(len(frame)), _find_subtotals(frame, preceding is None)
    if len(subtotals):
        rows = np.delete(rows, subtotals)
        frame = frame.iloc[rows]
    return rows[: _find_data_end(frame, preceding)] if is_last else rows


def compute_frame_moments(frame: pd.DataFrame) -> np.ndarray:
    """One row per column: count, nonzero count, sum, sum of magnitudes and sum of squares."""
    moments = np.zeros((frame.shape[1], 5))
    for j, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "if":
            moments[j] = _compute_column_moments(column.to_numpy(float))
    return moments


def _compute_column_moments(values: np.ndarray) -> np.ndarray:
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore", invalid="ignore"):
        sums = values.sum(), np.abs(values).sum(), np.square(values).sum()
    return np.array([len(values), np.count_nonzero(values), *sums])


def _find_subtotals(frame: pd.DataFrame, is_first: bool) -> np.ndarray:
    """Rows labeled as subtotals, if in some column each is the sum of the rows since the last."""
    is_labeled = np.zeros(len(frame), bool)
    for _, column in frame.items():
        if column.dtype == "str":
            is_labeled |= column.str.fullmatch(_SUBTOTAL, case=False).to_numpy(bool)
    ends = np.flatnonzero(is_labeled)
    starts = np.append(0 if is_first else -1, ends + 1)[:-1]
    starts, ends = starts[starts < ends], ends[starts < ends]  # a grand total follows no data
    if len(ends) > 1:
        for values in frame.select_dtypes("number").to_numpy(float).T:
            if values[ends].any() and all(
                _equals_sum(values[end], _compute_column_moments(values[start:end]))
                for start, end in zip(starts, ends, strict=True)
                if start >= 0  # otherwise the group starts in an earlier block
            ):
                return ends
    return ends[:0]


def _equals_sum(value: float, moments: np.ndarray) -> bool:
    return bool(abs(value - moments[2]) <= _SUM_TOLERANCE * moments[3])


def _find_data_end(frame: pd.DataFrame, preceding: np.ndarray | None) -> int:
    """The number of rows before the totals and footnotes."""
    end = len(frame)
    while end > 1 and frame.shape[1] > 1 and _is_note(frame.iloc[end - 1]):
        end -= 1
    first = max(end - 3, 2)  # a total may have a mean below it
    labels = [_get_summary_label(frame, row) for row in range(first, end)]
    for i, label in enumerate(labels):
        if all(labels[i + 1 :]) and _is_summary(frame, first + i, label, preceding):
            return first + i
    return end


def _is_note(row: pd.Series) -> bool:
    cells = row.dropna()
    return len(cells) == 1 and bool(_NOTE.match(str(cells.iloc[0])))


def _get_summary_label(frame: pd.DataFrame, row: int) -> str:
    """The row's label for a total or a mean, or an empty string.

    A label that also occurs in an earlier row is a level, such as the rating "Average".
    """
    for j, cell in enumerate(frame.iloc[row]):
        is_summary = isinstance(cell, str) and _SUMMARY.fullmatch(cell)
        if is_summary and not frame.iloc[:row, j].eq(cell).any():
            return str(cell).lower()
    return ""


def _is_summary(frame: pd.DataFrame, row: int, label: str, preceding: np.ndarray | None) -> bool:
    """Whether the row holds the sums or means of those above. Without a label, all must match."""
    is_mean = label.startswith(("mean", "average"))
    matches = []
    for j, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "if" or not np.isfinite(value := column.iloc[row]):
            continue
        above = column.to_numpy(float)[:row]
        moments = _compute_column_moments(above) + (0 if preceding is None else preceding[j])
        count, nonzero_count, total, _, square_sum = moments
        if nonzero_count < (2 if label else 5):
            continue
        if is_mean:
            mean = total / count
            matches.append(abs(value - mean) <= 0.01 * abs(square_sum / count - mean**2) ** 0.5)
        else:
            matches.append(_equals_sum(value, moments) and bool(label or not any(above >= value)))
        if not (label or matches[-1]):
            return False
    if not label:
        return len(matches) > 1
    return any(matches) and (not is_mean or 2 * sum(matches) > len(matches))
