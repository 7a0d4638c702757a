"""Data sources: files and directories, read into memory or as the partitions of a Dask frame."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from leanfit.data.types import FilePath
from leanfit.errors import InputError, format_list, import_optional
from leanfit.runtime.threads import parallel_map
lazy from leanfit.data.files import check_file, check_same_columns, get_reader
lazy from leanfit.data.files.arrow import ParquetDataset
lazy from leanfit.data.files.options import MissingCodes, ReadOptions
lazy from leanfit.data.files.text import read_text
lazy from leanfit.data.files.text_dataset import Mapper, TextDataset

LARGEST_IN_MEMORY = 2**28  # bytes on disk
PARTITION_SIZE = 2**26  # bytes
MAX_STREAMED_COLUMN_COUNT = 20_000  # a streamed fit holds a square matrix of this order
_PARQUET_SUFFIXES, _TEXT_SUFFIXES = (".parquet", ".pq"), (".csv", ".tsv", ".txt")


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "to_delayed")


def check_not_dask(data: Any) -> None:
    if is_dask(data):
        raise InputError(
            "This needs the rows in memory, and leanfit never collects Dask data by itself. Call "
            ".compute() on it, or on a sample, first."
        )


def list_files(path: FilePath) -> list[Path]:
    """The file itself, the data files under a directory, or the files that match a pattern."""
    root = Path(path).expanduser()
    if root.is_dir():
        files = [
            file
            for file in root.rglob("*")
            if file.suffix.lower() in _PARQUET_SUFFIXES + _TEXT_SUFFIXES
            and file.is_file()
            and not any(part[0] in "._" for part in file.relative_to(root).parts)
        ]
    elif root.exists() or not glob.has_magic(str(root)):
        check_file(root)
        return [root]
    else:
        files = [Path(name) for name in glob.glob(str(root), recursive=True)]
    if not files:
        raise InputError(f"No Parquet or CSV file is found at {path}.")
    if len(suffixes := {file.suffix.lower() for file in files}) > 1:
        raise InputError(
            f"{path} mixes {format_list(sorted(suffixes))} files. Select one format with a pattern."
        )
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(file: Path) -> list[int | str]:
    """Sorts part.10 after part.9."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", str(file)))]


def read(
    path: FilePath,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    missing: MissingCodes | Mapping[str, MissingCodes] | None = None,
) -> pd.DataFrame:
    """Read a text table, a spreadsheet, or a Parquet, Feather, Stata, SPSS or R file.

    The options are detected from the file. An ambiguous file raises an error that names the
    option to pass.

    Parameters
    ----------
    path : str or path-like
        A file, whose extension selects the format, or a directory or glob pattern, whose files
        are concatenated.
    sep : str, optional
        The delimiter: one character, "tab", or "space" for any run of whitespace.
    decimal, thousands : str, optional
        The marks in numbers, as in 1,234.5 or 1.234,5.
    encoding : str, optional
        The text encoding. UTF-8, UTF-16 and Windows-1252 are detected.
    sheet : str or int, optional
        A sheet's name, or its number from 1.
    header : int or False, optional
        The row of column names, from 1. With False the names are column_1, column_2, ...
    missing : str, number, list or mapping, optional
        The codes for a missing value, in place of NA, "." and the other defaults. A mapping gives
        codes by column; other columns keep the defaults. -99 also matches -99.0.

    Returns
    -------
    pandas.DataFrame

    Raises
    ------
    InputError
        If the file is absent, corrupt or ambiguous, or an option is invalid.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import leanfit as lf
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "sales.csv")
    ...     _ = path.write_text("region;sales\\nNA;1,5\\nEU;-99\\n")
    ...     frame = lf.read(path, missing={"region": [], "sales": -99})
    >>> frame.to_dict("list")
    {'region': ['NA', 'EU'], 'sales': [1.5, nan]}
    """
    options = ReadOptions.from_arguments(sep, decimal, thousands, encoding, sheet, header, missing)
    return read_files(path, options)


def read_files(path: FilePath, options: ReadOptions) -> pd.DataFrame:
    if not is_path(path):
        raise InputError(f"path must be a file's path, not a {type(path).__name__}.")
    files = list_files(path)
    read_file = get_reader(files[0])
    if files == [Path(path).expanduser()]:
        frame = read_file(files[0], options)
    elif read_file is read_text or files[0].suffix.lower() in _PARQUET_SUFFIXES:
        dataset = _open_dataset(path, files, options, None, map)
        frame = pd.concat(map(dataset.read_partition, dataset.partitions), ignore_index=True)
    else:
        frames = [read_file(file, options) for file in files]
        check_same_columns(files, [frame.columns for frame in frames])
        frame = pd.concat(frames, ignore_index=True)
    if not len(frame):
        raise InputError(f"Cannot read {path}. It has no rows of data.")
    options.check_columns(frame.columns)
    frame.attrs = options.to_attrs()
    return frame


def should_stream(path: FilePath) -> bool:
    """Whether the files exceed LARGEST_IN_MEMORY and can be read in partitions."""
    files = list_files(path)
    return (
        _is_large_and_divisible(files)
        and find_spec("dask") is not None
        and _estimate_column_count(files[0]) <= MAX_STREAMED_COLUMN_COUNT
    )


def _is_large_and_divisible(files: list[Path]) -> bool:
    return (
        files[0].suffix.lower() in _PARQUET_SUFFIXES + _TEXT_SUFFIXES
        and sum(file.stat().st_size for file in files) > LARGEST_IN_MEMORY
    )


def _estimate_column_count(file: Path) -> int:
    with translate_read_errors(), file.open("rb") as stream:
        if file.suffix.lower() in _PARQUET_SUFFIXES:
            parquet = import_optional("pyarrow.parquet", "files")
            return int(parquet.read_metadata(stream).num_columns)
        lines = stream.read(2**20).splitlines() or [b""]
    return 1 + max(map(max(lines, key=len).count, b",;\t| "))


def open_files(path: FilePath, **arguments: Any) -> Any:
    """Parquet or text files as a Dask frame with the values that `read` returns.

    `arguments` are those of `ReadOptions.from_arguments`.
    """
    dask, dataframe = (import_optional(name, "dask") for name in ("dask", "dask.dataframe"))
    options = ReadOptions.from_arguments(**arguments)
    path = Path(path).expanduser().absolute()  # workers may have another working directory
    files = list_files(path)
    if files[0].suffix.lower() not in _PARQUET_SUFFIXES + _TEXT_SUFFIXES:
        raise InputError(f"Only Parquet and CSV files can be read in partitions, not {path}.")

    def map_tasks(function: Callable[[Any], Any], items: Sequence[Any]) -> Any:
        return dask.compute(*(dask.delayed(partial(function, item))() for item in items))

    dataset = _open_dataset(path, files, options, PARTITION_SIZE, map_tasks)
    meta = dataset.build_empty_frame()
    options.check_columns(meta.columns)
    # The conversion would turn a boolean column with missing values into strings.
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dataframe.from_map(
            dataset.read_partition, dataset.partitions, meta=meta, enforce_metadata=False
        )
    frame._meta.attrs = options.to_attrs()
    return frame


def _open_dataset(
    path: FilePath,
    files: list[Path],
    options: ReadOptions,
    partition_size: int | None,
    map_tasks: Mapper,
) -> Any:
    if files[0].suffix.lower() not in _PARQUET_SUFFIXES:
        return TextDataset(files, options, partition_size, map_tasks)
    root = Path(*takewhile(lambda part: not glob.has_magic(part), Path(path).expanduser().parts))
    return ParquetDataset(files, root, options, partition_size)


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Raise InputError for a reader's failure during the computation of a Dask partition."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the data: {error}") from error


def iterate_file_partitions(path: FilePath, options: ReadOptions) -> Iterator[pd.DataFrame]:
    """The rows that `read_files` returns, in partitions if the files are large. Needs no Dask."""
    files = list_files(path)
    if not _is_large_and_divisible(files):
        yield read_files(path, options)
        return
    dataset = _open_dataset(path, files, options, PARTITION_SIZE, parallel_map)
    yield from map(dataset.read_partition, dataset.partitions)
