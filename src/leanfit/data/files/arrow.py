"""Parquet and Feather files, Parquet data sets, and Arrow tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from leanfit.data.files.columns import TextColumn, mask_missing, replace_columns
from leanfit.data.files.options import ReadOptions, translate_parser_errors
from leanfit.data.values import check_names
from leanfit.errors import import_optional

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def convert_arrow_table(table: Any) -> pd.DataFrame:
    """A column whose type has no NumPy equivalent, such as a union, stays an Arrow array."""
    try:
        return table.to_pandas(date_as_object=False)
    except NotImplementedError, TypeError, ValueError:
        columns = dict(enumerate(map(_convert_arrow_column, table.columns)))
        return pd.DataFrame(columns).set_axis(table.column_names, axis=1)


def _convert_arrow_column(column: Any) -> Any:
    try:
        return column.to_pandas(date_as_object=False)
    except NotImplementedError, TypeError, ValueError:
        return pd.Series(list(column), dtype=object)


def read_arrow(file: Path, options: ReadOptions) -> pd.DataFrame:
    kind = "parquet" if file.suffix.lower() in (".parquet", ".pq") else "feather"
    module = import_optional(f"pyarrow.{kind}", "files")
    with translate_parser_errors(file, f"{kind.title()} file"):
        table = module.ParquetFile(file).read() if kind == "parquet" else module.read_table(file)
        check_names(table.column_names)
        return mask_missing(convert_arrow_table(table), options)


@dataclass(frozen=True)
class ParquetPartition:
    file: Path
    file_index: int
    row_groups: list[int]


class ParquetDataset:
    """Parquet files with the union of their columns, and those of key=value directories."""

    def __init__(
        self, files: list[Path], root: Path, options: ReadOptions, block_size: int | None
    ) -> None:
        parquet = import_optional("pyarrow.parquet", "files")
        self.options = options
        self.partitions: list[ParquetPartition] = []
        types: dict[str, set[Any]] = {}
        self.categories: dict[str, dict[Any, None]] = {}
        for index, file in enumerate(files):
            with translate_parser_errors(file, "Parquet file"), parquet.ParquetFile(file) as reader:
                schema = reader.schema_arrow
                check_names(schema.names)
                index_names = (schema.pandas_metadata or {}).get("index_columns", [])
                for field in schema:
                    if field.name not in index_names:
                        types.setdefault(field.name, set()).add(field.type)
                        self._collect_categories(reader, field)
                groups = _batch_row_groups(reader.metadata, block_size)
                self.partitions += [ParquetPartition(file, index, batch) for batch in groups]
        self.types = {name: _unify_types(name_types) for name, name_types in types.items()}
        keys = _parse_hive_keys(files, root)
        self.keys = keys.drop(columns=[name for name in keys if name in types])

    def _collect_categories(self, reader: Any, field: Any) -> None:
        """Each row group has its own dictionary, but all partitions need one level order."""
        if hasattr(field.type, "index_type"):
            levels = self.categories.setdefault(field.name, {})
            for group in range(reader.num_row_groups):
                for chunk in reader.read_row_group(group, [field.name]).column(0).chunks:
                    levels.update(dict.fromkeys(chunk.dictionary.to_pylist()))

    def read_partition(
        self, partition: ParquetPartition, columns: list[str] | None = None
    ) -> pd.DataFrame:
        arrow, parquet = (import_optional(name, "files") for name in ("pyarrow", "pyarrow.parquet"))
        columns = [*self.types, *self.keys] if columns is None else columns
        file = partition.file
        with translate_parser_errors(file, "Parquet file"), parquet.ParquetFile(file) as reader:
            stored = set(reader.schema_arrow.names).intersection(columns)
            table = reader.read_row_groups(partition.row_groups, list(stored))
            arrays = {
                name: table[name].cast(self.types[name], safe=False)
                if name in stored
                else arrow.nulls(len(table), self.types[name])
                for name in columns
                if name in self.types
            }
            frame = convert_arrow_table(arrow.table(arrays)).reindex(range(len(table)))
        factors = {
            name: frame[name].astype("category").cat.set_categories(list(levels))
            for name, levels in self.categories.items()
            if name in frame and hasattr(self.types[name], "index_type")
        }
        frame = replace_columns(frame, factors)
        for name, values in self.keys.items():
            frame[name] = pd.Series(values[partition.file_index], frame.index, values.dtype)
        return mask_missing(frame[columns], self.options)

    def build_empty_frame(self) -> pd.DataFrame:
        return self.read_partition(ParquetPartition(self.partitions[0].file, 0, []))


def _batch_row_groups(metadata: Any, block_size: int | None) -> list[list[int]]:
    batches: list[list[int]] = [[]]
    batch_size = 0
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).total_byte_size
        if block_size is not None and batches[-1] and batch_size + size > block_size:
            batches.append([])
            batch_size = 0
        batches[-1].append(group)
        batch_size += size
    return batches


def _unify_types(types: set[Any]) -> Any:
    """The type to which all of `types` promote, or else string."""
    if len(types) == 1:
        return next(iter(types))
    arrow = import_optional("pyarrow", "files")
    schemas = [arrow.schema([("column", column_type)]) for column_type in types]
    try:
        return arrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except arrow.ArrowException:
        return arrow.string()


def _parse_hive_keys(files: list[Path], root: Path) -> pd.DataFrame:
    """One row per file, with the values of its key=value directories typed like CSV cells."""
    rows = []
    for file in files:
        pairs = [part.split("=", 1) for part in file.parent.parts[len(root.parts) :] if "=" in part]
        rows.append({unquote(key): unquote(value) for key, value in pairs})
    keys = pd.DataFrame(rows, dtype=object)
    columns = {name: TextColumn(keys[name].to_numpy(), ".", ("", _HIVE_NULL)) for name in keys}
    return replace_columns(keys, {n: c.convert(c.compute_profile()) for n, c in columns.items()})
