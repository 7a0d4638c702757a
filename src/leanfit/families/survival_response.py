"""The matrix that stands for a survival response, and its validation."""

import numpy as np

from leanfit.errors import CellError, InputError
from leanfit.runtime.arrays import Array

# A row is at risk on (start, stop]. STRATUM is a code, and COUNT any frequency weight.
START, STOP, EVENT, STRATUM, COUNT = range(5)
NO_DELAY = -1.0  # the start of a row that has none, so that it is at risk at time 0

_COLUMN_ORDER = "The response's columns are (time, event) or (start, stop, event)."


def encode_survival_response(columns: Array, event_code: int) -> Array:
    """`event_code` marks an event in the last column, and `event_code` - 1 a censored time."""
    if columns.shape[1] > 3:
        raise InputError(f"{_COLUMN_ORDER} This one has {columns.shape[1]:,}.")
    times, statuses = columns[:, :-1], columns[:, -1]
    if (is_invalid := (statuses != event_code) & (statuses != event_code - 1)).any():
        is_unknown = ~np.isin(statuses, (0, 1, 2))
        row = int((is_unknown if is_unknown.any() else is_invalid).argmax())
        raise CellError(
            f"The event status is {statuses[row]:g} in {{row}}, but it must be coded as 0/1, 1/2 "
            f"or False/True, the same in all rows. {_COLUMN_ORDER} To choose one of several "
            "outcomes, write Surv(time, status == 2).",
            row,
        )
    if (is_negative := times.min(axis=1) < 0).any():
        row = int(is_negative.argmax())
        raise CellError(
            f"A survival time cannot be negative, but is {times[row].min():g} in {{row}}.", row
        )
    y = np.empty((len(columns), 5))
    y[:, START] = times[:, 0] if times.shape[1] == 2 else NO_DELAY
    y[:, STOP], y[:, EVENT], y[:, STRATUM], y[:, COUNT] = times[:, -1], statuses == event_code, 0, 1
    if (is_empty := y[:, START] >= y[:, STOP]).any():
        row = int(is_empty.argmax())
        raise CellError(
            f"The start time must be less than the stop time, but they are {y[row, START]:g} and "
            f"{y[row, STOP]:g} in {{row}}.",
            row,
        )
    return y
