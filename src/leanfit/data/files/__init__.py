"""Readers from files to pandas frames."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from leanfit.data.files.arrow import read_arrow
from leanfit.data.files.labeled import read_labeled
from leanfit.data.files.options import ReadOptions
from leanfit.data.files.r_data import read_r
from leanfit.data.files.sheets import read_sheet
from leanfit.data.files.text import read_text
from leanfit.errors import InputError, format_list, format_suggestion

_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_sheet),
    **dict.fromkeys((".parquet", ".pq", ".feather", ".arrow"), read_arrow),
    **dict.fromkeys((".dta", ".sav", ".zsav"), read_labeled),
    **dict.fromkeys((".rds", ".rda", ".rdata"), read_r),
}


def get_reader(file: Path) -> Callable[[Path, ReadOptions], pd.DataFrame]:
    return _READERS.get(file.suffix.lower(), read_text)


def check_file(file: Path) -> None:
    if os.path.isfile(file):
        return
    if os.path.exists(file):
        raise InputError(f"Cannot read {file}. It is not a regular file.")
    siblings = [sibling.name for sibling in file.parent.glob("*")]
    raise InputError(
        f"Cannot read {file}. There is no such file.{format_suggestion(file.name, siblings)}"
    )


def check_same_columns(files: Sequence[Path], names: Sequence[Iterable[str]]) -> None:
    expected = set(names[0])
    for file, file_names in zip(files, names, strict=True):
        if difference := expected.symmetric_difference(file_names) - {""}:
            raise InputError(
                f"{file} has other columns than {files[0]}: only one of them has "
                f"{format_list(sorted(map(repr, difference)))}."
            )
