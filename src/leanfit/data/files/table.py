"""From the parsed cells of a text file or a sheet to a typed, named frame."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pandas as pd

from leanfit.data.files.cells import (
    SAMPLE_COLUMN_COUNT,
    SAMPLE_SIZE,
    detect_decimal,
    normalize_cell,
)
from leanfit.data.files.columns import (
    ColumnProfile,
    TextColumn,
    is_integer_valued,
    profile_numbers,
    replace_columns,
)
from leanfit.data.files.options import ReadOptions, get_verbatim_name
from leanfit.data.files.totals import compute_frame_moments, find_data_rows
from leanfit.data.values import check_names
from leanfit.errors import InputError

_INDEX_NAMES = ("", "rownames", "row.names", "Unnamed: 0")


def _iterate_text_columns(raw: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
    """The label and cells of each column that a parser did not read as numbers."""
    labels = [label for label, dtype in raw.dtypes.items() if dtype.kind not in "fiu"]
    return zip(labels, raw[labels].to_numpy(object).T, strict=True)


def detect_frame_decimal(raw: pd.DataFrame, names: list[str], options: ReadOptions) -> str | None:
    """The decimal mark, from the columns that a parser left as text."""

    def sample_cells(name: str, values: np.ndarray) -> list[object]:
        """Those with a comma first, since they are the likeliest to determine the mark."""
        missing = options.get_missing_codes(name)
        cells = sorted(pd.unique(values[pd.notna(values)]), key=lambda cell: "," not in str(cell))
        present = (cell for cell in map(normalize_cell, cells) if cell not in missing)
        return list(islice(present, SAMPLE_SIZE))

    columns = (
        (names[j], sample_cells(names[j], values))
        for j, values in _iterate_text_columns(raw)
        if j < len(names)
    )
    return options.decimal or detect_decimal(columns, options.sep)


class RawTable:
    """The data rows of a file or block, in columns labeled from 0 that are numeric or unparsed."""

    def __init__(
        self,
        raw: pd.DataFrame,
        header_names: list[str],
        options: ReadOptions,
        preceding: np.ndarray | None = None,
        is_last: bool = True,
    ) -> None:
        self.options = options
        self.header_names = header_names
        padded = header_names + [""] * (raw.shape[1] - len(header_names))
        self.names = [name or f"column_{j + 1}" for j, name in enumerate(padded)]
        self._set_rows(raw)
        rows = find_data_rows(self._convert_leading_columns(), preceding, is_last)
        if len(rows) < len(raw):
            raw = raw.iloc[rows].reset_index(drop=True)
            integers = {
                j: column.astype(np.int64)
                for j, column in raw.select_dtypes(float).items()
                if is_integer_valued(column.to_numpy())
            }
            self._set_rows(replace_columns(raw, integers))
        for j in range(len(header_names), raw.shape[1]):
            if self.get_profile(j).value_count:
                raise InputError(
                    f"Data row {raw[j].first_valid_index() + 1} has more cells than the header "
                    f"has names ({len(header_names)}). Quote the cells that contain the "
                    "delimiter, or pass `sep=` or `header=`."
                )

    def _set_rows(self, raw: pd.DataFrame) -> None:
        self.raw = raw
        decimal, get_codes = self.options.decimal or ".", self.options.get_missing_codes
        self.text_columns = {
            j: TextColumn(values, decimal, get_codes(self.names[j]))
            for j, values in _iterate_text_columns(raw)
        }
        self.profiles = {j: column.compute_profile() for j, column in self.text_columns.items()}

    def _convert_leading_columns(self) -> pd.DataFrame:
        leading = self.raw.iloc[:, :SAMPLE_COLUMN_COUNT]
        texts = [j for j in leading if j in self.profiles]
        converted = {j: self.text_columns[j].convert(self.profiles[j]) for j in texts}
        return replace_columns(leading, converted)

    def compute_frame_moments(self) -> np.ndarray:
        return compute_frame_moments(self._convert_leading_columns())

    def get_profile(self, j: int) -> ColumnProfile:
        return self.profiles.get(j) or profile_numbers(self.raw[j].to_numpy())

    def compute_profiles(self) -> dict[str, ColumnProfile]:
        """By name, for the columns that the header covers."""
        return {self.names[j]: self.get_profile(j) for j in range(len(self.header_names))}

    def to_frame(self, profiles: Mapping[str, ColumnProfile] | None = None) -> pd.DataFrame:
        """`profiles` describes the whole data set, if this table is only a part of it."""

        def get_profile(j: int) -> ColumnProfile:
            return profiles[self.names[j]] if profiles else self.get_profile(j)

        kept = [j for j, name in enumerate(self.header_names) if name or get_profile(j).value_count]
        frame = self.raw if len(kept) == self.raw.shape[1] else self.raw[kept]
        converted = {
            j: column.convert(get_profile(j))
            for j, column in self.text_columns.items()
            if j in frame
        }
        if profiles:
            integers = [j for j in frame.select_dtypes("integer") if not get_profile(j).is_integer]
            converted |= {j: frame[j].astype(float) for j in integers}
        frame = replace_columns(frame, converted)
        if len(kept) > 1 and self.header_names[kept[0]] in _INDEX_NAMES:
            frame = frame.set_index(kept.pop(0)).rename_axis(None)
        names = [self.names[j] for j in kept]
        check_names(names)
        copies = {
            get_verbatim_name(name): self.raw[self.names.index(name)].to_numpy()
            for name in self.options.verbatim_columns
            if name in self.names
        }
        return frame.set_axis(names, axis=1).assign(**copies)
