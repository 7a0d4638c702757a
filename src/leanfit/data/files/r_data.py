"""R's .rds and .RData files.

Only the data frame's columns are converted from rdata's parse tree, so that other objects and
attributes, such as functions or a tibble's groups, cannot cause a failure.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leanfit.data.files.columns import mask_codes
from leanfit.data.files.labeled import apply_value_labels, convert_timestamps
from leanfit.data.files.options import ReadOptions, translate_parser_errors
from leanfit.data.values import check_names
from leanfit.errors import InputError, import_optional

type RObject = Any  # rdata.parser.RObject; rdata is optional


def read_r(file: Path, options: ReadOptions) -> pd.DataFrame:
    rdata = import_optional("rdata", "files")
    with translate_parser_errors(file, "R data file"):
        root = rdata.parser.parse_file(file, extension=file.suffix.lower()).object
        converter = RConverter(options)
        objects = [item for _, item in _iterate_pairlist(root)] or [root]
        frames = [item for item in objects if "data.frame" in converter.get_classes(item)]
        if len(frames) != 1:
            raise InputError(f"It holds {len(frames)} data frames. Save just one, with saveRDS().")
        return converter.convert_frame(frames[0])


def _iterate_pairlist(node: RObject) -> Iterator[tuple[bytes, RObject]]:
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag.referenced_object or node.tag
        yield symbol.value.value, node.value[0]
        node = node.value[1]


def _get_attribute(item: RObject, name: str) -> RObject:
    return dict(_iterate_pairlist(item.attributes)).get(name.encode())


class RConverter:
    def __init__(self, options: ReadOptions) -> None:
        self.options = options

    def convert_vector(self, item: RObject) -> pd.Series:
        """An atomic vector without its attributes. NULL gives an empty Series."""
        if item is None or item.info.type.name == "NILVALUE":
            return pd.Series([], dtype=object)
        if item.info.type.name == "STR":
            return pd.Series([self._decode_string(cell) for cell in item.value], dtype="str")
        if item.info.type.name in ("INT", "LGL"):
            array_type = (
                pd.arrays.IntegerArray if item.value.dtype != bool else pd.arrays.BooleanArray
            )
            return pd.Series(array_type(np.ma.getdata(item.value), np.ma.getmaskarray(item.value)))
        if item.info.type.name == "REAL":  # R's NA is a signaling NaN, which makes NumPy warn
            return pd.Series(np.where(np.isnan(item.value), np.nan, item.value))
        return pd.Series([[] for _ in item.value], dtype=object)  # not usable in a model

    def _decode_string(self, cell: RObject) -> str | None:
        if cell.value is None:
            return None
        is_latin1, is_utf8 = cell.info.gp & 4, cell.info.gp & 8  # R's CHARSXP flags
        declared = "cp1252" if is_latin1 else "utf-8" if is_utf8 else None
        return str(cell.value, declared or self.options.encoding or "utf-8")

    def get_values(self, item: RObject, attribute: str) -> list[Any]:
        return list(self.convert_vector(_get_attribute(item, attribute)))

    def get_classes(self, item: RObject) -> list[str]:
        return self.get_values(item, "class")

    def convert_frame(self, item: RObject) -> pd.DataFrame:
        columns = list(self._iterate_columns(item, ""))
        check_names(name for name, _ in columns)
        frame = pd.DataFrame(dict(columns), copy=False)
        row_names = self.convert_vector(_get_attribute(item, "row.names"))
        return frame if row_names.hasnans else frame.set_axis(row_names.tolist())

    def _iterate_columns(self, frame: RObject, prefix: str) -> Iterator[tuple[str, pd.Series]]:
        """Matrix and data frame columns are split into z.1, z.2 or z.name, as R prints them."""
        for name, item in zip(self.get_values(frame, "names"), frame.value, strict=True):
            name = f"{prefix}{name}"
            if "data.frame" in self.get_classes(item):
                yield from self._iterate_columns(item, f"{name}.")
                continue
            column, shape = self._convert_column(item, name), self.get_values(item, "dim")
            if not shape or len(column) == shape[0]:
                yield name, column
                continue
            dimnames = _get_attribute(item, "dimnames")
            labels = list(self.convert_vector(dimnames.value[1])) if dimnames else []
            if len(labels) * shape[0] != len(column):
                labels = list(range(1, len(column) // shape[0] + 1))
            for j, label in enumerate(labels):
                values = column[j * shape[0] :][: shape[0]].reset_index(drop=True)
                codes = self.options.get_explicit_codes(f"{name}.{label}")
                yield f"{name}.{label}", mask_codes(values, codes)

    def _convert_column(self, item: RObject, name: str) -> pd.Series:
        classes, column = self.get_classes(item), self.convert_vector(item)
        labels = {}
        if "POSIXlt" in classes:
            fields = [self.convert_vector(part).astype(float) for part in item.value[:6]]
            second, minute, hour, day, month, year = fields
            dates = pd.DataFrame({"year": year + 1900, "month": month + 1, "day": day})
            time = pd.to_timedelta(3600 * hour + 60 * minute + second, unit="s")
            return pd.to_datetime(dates, errors="coerce") + time
        if "Date" in classes or "POSIXct" in classes:
            seconds_per_unit = 86_400 if "Date" in classes else 1
            return convert_timestamps(column.to_numpy(float, na_value=np.nan) * seconds_per_unit)
        if "factor" in classes:
            levels = pd.Index(self.get_values(item, "levels")).fillna("<NA>")  # from addNA()
            codes = column.fillna(0).to_numpy(int) - 1
            column = pd.Series(pd.Categorical.from_codes(codes, levels, "ordered" in classes))
        elif "integer64" in classes:  # stored in the bits of doubles, with the minimum as NA
            values = np.asarray(item.value, float).view(np.int64)
            column = pd.Series(np.where(values == np.iinfo(np.int64).min, np.nan, values))
        elif any("labelled" in class_name for class_name in classes):
            column = column.mask(column.isin(self.get_values(item, "na_values")))
            if na_range := self.get_values(item, "na_range"):
                column = column.mask(column.between(*na_range).fillna(False))
            if codes_object := _get_attribute(item, "labels"):
                label_names = self.get_values(codes_object, "names")
                labels = dict(zip(self.convert_vector(codes_object), label_names, strict=True))
        return apply_value_labels(column, labels, self.options.get_explicit_codes(name))
