"""What a Design keeps of the data as the user gave it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from leanfit.data.options import DEFAULT_OPTIONS, DataOptions
from leanfit.data.sampling import Sampling, encode_clusters, encode_times
from leanfit.data.values import Factor
from leanfit.errors import InputError
from leanfit.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class SourceInfo:
    """Arrays have one entry for each input row."""

    input_row_count: int
    n_dropped: int
    notes: tuple[str, ...] = ()
    weights: Any = None  # a column's name, or an array
    offset: Array | None = None  # where it is not in the formula
    labels: dict[str, Array | Factor] = field(default_factory=dict)  # columns that folds name
    index: pd.Index | None = None
    checksum: Array | None = None  # of an X that is the caller's own
    read_options: Mapping[str, Any] = field(default_factory=dict)  # those that affect values
    options: DataOptions = DEFAULT_OPTIONS
    cluster_ranks: Array | None = None  # of the labels; NaN where missing
    time_ranks: Array | None = None

    @property
    def sampling(self) -> Sampling:
        return self.options.sampling

    @property
    def weights_column(self) -> str | None:
        return self.weights if isinstance(self.weights, str) else None

    def with_options(self, options: DataOptions, table: Any = None) -> SourceInfo:
        """Encode the clusters and times that differ from the current ones."""
        ranks: dict[str, Any] = {}
        for argument, name, encode in (
            ("cluster", "cluster_ranks", encode_clusters),
            ("time_order", "time_ranks", encode_times),
        ):
            given, current = getattr(options.sampling, argument), getattr(self.sampling, argument)
            if given is current or (type(given) is type(current) is str and given == current):
                continue
            if isinstance(given, str):
                given = self._get_column(argument, given, table)
            ranks[name] = None if given is None else encode(given, self.input_row_count, self.index)
        return replace(self, options=options, **ranks)

    def _get_column(self, argument: str, name: str, table: Any) -> Any:
        if table is not None:
            return table[name]
        if name not in self.labels:
            raise InputError(
                f"`{argument}=` names the column {name!r}, so pass data that holds it."
            )
        values = self.labels[name]
        if isinstance(values, Factor):
            return pd.Categorical.from_codes(values.codes, pd.Index(values.levels))
        return values
