"""The keywords that say how to build a Design, and that a model keeps for every refit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from leanfit.data.sampling import Sampling
from leanfit.errors import InputError, check_count


@dataclass(frozen=True, eq=False)
class DataOptions:
    """A field is set by the public keyword of its name; `sampling` by those of its own fields."""

    sampling: Sampling = field(default_factory=Sampling)
    impute: bool = False
    min_level_count: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.impute, bool | np.bool):
            raise InputError(f"`impute=` must be True or False, not {self.impute!r}.")
        check_count("min_level_count", self.min_level_count, 1)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that differ from their defaults."""
        names = [option.name for option in fields(self) if option.name != "sampling"]
        values = {name: getattr(self, name) for name in names}
        changed = {k: v for k, v in values.items() if v != getattr(DEFAULT_OPTIONS, k)}
        return changed | self.sampling.arguments

    def with_arguments(self, arguments: Mapping[str, Any]) -> DataOptions:
        """Override the options that a public function's `arguments` has and that are not None."""
        given = {
            option.name: value
            for option in fields(self)
            if (value := arguments.get(option.name)) is not None
            and value is not getattr(self, option.name)
        }
        if (sampling := self.sampling.with_arguments(arguments)) is not self.sampling:
            given["sampling"] = sampling
        return replace(self, **given) if given else self


DEFAULT_OPTIONS = DataOptions()
