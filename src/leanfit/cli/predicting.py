"""The subcommand that applies a saved model."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import click
import numpy as np
import pandas as pd

from leanfit.cli.inputs import (
    check_output_paths,
    get_read_options,
    get_translator,
    is_dataset_name,
    open_data,
)
from leanfit.cli.signatures import FlagValues, select_arguments
from leanfit.cli.table_output import Batch, write_csv, write_json
from leanfit.data.files.options import ReadOptions, get_verbatim_name
from leanfit.data.levels import UNSEEN_CODE
from leanfit.data.read_options import get_codes_by_column
from leanfit.data.sources import iterate_file_partitions
from leanfit.data.survival import evaluate_strata
from leanfit.data.values import format_level
from leanfit.errors import InputError, format_list, format_suggestion
from leanfit.runtime.arrays import Array
from leanfit.runtime.output import open_atomic
from leanfit.storage.saved_model import SavedModel, load

_INTERVAL_FLAGS = ("interval", "interval_method", "level", "weights")


def run_prediction(values: FlagValues) -> None:
    output_path = values.get("output")
    check_output_paths([output_path], values["model"], values["file"])
    model = load(values["model"])
    get_translator().user_texts.update(f"`{name}`" for name in model.encoding.formula.labels)
    # The reader applies the merged options; the saved ones must not apply a second time.
    job = _PredictionJob(replace(model, read_options={}), values)
    batches: Iterator[Batch] = map(job.predict_partition, _read_partitions(model, values))
    batches = chain([next(batches)], batches)  # so that an early error leaves no partial output
    with nullcontext(sys.stdout) if output_path is None else open_atomic(output_path) as stream:
        if values.get("json"):
            write_json("predictions", batches, stream)
        else:
            write_csv(batches, stream)
    if job.unpredicted_count:
        click.echo(f"leanfit: {job.describe_unpredicted_rows()}", err=True)


def _read_partitions(model: SavedModel, values: FlagValues) -> Iterator[pd.DataFrame]:
    if is_dataset_name(values["file"]):
        yield open_data(values["file"], {}).value
        return
    explicit_options = get_read_options(values)
    options = ReadOptions.from_arguments(
        **_merge_read_options(model, explicit_options), ignore_absent_columns=True
    )
    options = replace(options, verbatim_columns=tuple(values.get("id", ())))
    for partition in iterate_file_partitions(values["file"], options):
        ReadOptions.from_arguments(**explicit_options).check_columns(partition.columns)
        yield partition


def _merge_read_options(model: SavedModel, explicit_options: dict[str, Any]) -> dict[str, Any]:
    """The saved options, overridden by flags. The two number marks are overridden together."""
    options = dict(model.read_options)
    if "decimal" in explicit_options or "thousands" in explicit_options:
        options.pop("decimal", None)
        options.pop("thousands", None)
    options |= explicit_options
    if isinstance(options.get("missing"), dict):
        # Columns that the flag does not name keep their saved codes.
        saved_codes = get_codes_by_column(model.read_options, model.encoding)
        options["missing"] = saved_codes | explicit_options.get("missing", {})
    return options


@dataclass
class _PredictionJob:
    model: SavedModel
    values: FlagValues
    row_count: int = 0
    unpredicted_count: int = 0
    cause_counts: Counter[str] = field(default_factory=Counter)

    def predict_partition(self, frame: pd.DataFrame) -> Batch:
        identifiers = {name: _get_identifiers(frame, name) for name in self.values.get("id", ())}
        columns = self._compute_columns(frame)
        if shared_names := identifiers.keys() & columns.keys():
            raise InputError(f"--id {min(shared_names)!r} is also the name of an output column.")
        self.row_count += len(frame)
        if unpredicted_count := int(pd.isna(next(iter(columns.values()))).sum()):
            self.unpredicted_count += unpredicted_count
            self._count_causes(frame)
        return identifiers | columns

    def _compute_columns(self, frame: pd.DataFrame) -> Batch:
        model, values, encoding = self.model, self.values, self.model.encoding
        has_interval = any(name in values for name in _INTERVAL_FLAGS)
        function: Any = SavedModel.predict_interval if has_interval else SavedModel.predict
        if "times" in values:
            if has_interval or "kind" in values:
                raise InputError("--times cannot be combined with --kind or with an interval.")
            function = SavedModel.predict_survival
        keywords = select_arguments(function, values)
        if "offset" in keywords:
            keywords["offset"] = _get_column(frame, "--offset", keywords["offset"])
            if not model.needs_offset:
                raise InputError(
                    "--offset is only for a model that was fitted with an array of offsets."
                )
        if values.get("probabilities") and not encoding.class_labels:
            raise InputError("--probabilities is only for a model of classes.")
        if "times" in values:
            names = [format_level(time) for time in np.atleast_1d(values["times"]).tolist()]
            return _name_columns(
                "survival", tuple(names), model.predict_survival(frame, **keywords)
            )
        if has_interval:
            table = model.predict_interval(frame, **keywords)
            names = ["_".join(name) if isinstance(name, tuple) else name for name in table.columns]
            return dict(zip(names, table.to_numpy().T, strict=True))
        predictions = model.predict(frame, **keywords)
        if predictions.ndim == 1:
            columns = {"prediction": predictions}
        elif encoding.class_labels:
            prefix = "link" if keywords.get("kind") == "link" else "probability"
            columns = _name_columns(prefix, encoding.class_labels, predictions)
        else:
            columns = _name_columns("prediction", encoding.response_names, predictions)
        if values.get("probabilities"):
            keywords.pop("kind", None)
            probabilities = model.predict(frame, **keywords)
            if probabilities.ndim == 1:
                probabilities = np.column_stack([1 - probabilities, probabilities])
            columns |= _name_columns("probability", encoding.class_labels, probabilities)
        return columns

    def _count_causes(self, frame: pd.DataFrame) -> None:
        encoding = self.model.prediction_encoding
        strata = encoding.formula.strata if "times" in self.values else ()
        variables = encoding.extract_variables(frame, strata)
        missing_rows = encoding.find_missing_rows(variables)
        counts = {name: len(rows) for name, rows in missing_rows.items()}
        if (name := self.values.get("offset")) is not None:
            counts[name] = int(frame[name].isna().sum())
        self.cause_counts += Counter({f"a missing {name!r}": k for name, k in counts.items()})
        if self.values.get("unseen") == "nan":
            unseen_rows = encoding.find_unseen_rows(variables.drop_rows(missing_rows.values()))
            if strata:
                factor = evaluate_strata(encoding.formula, variables, encoding.state)
                codes = factor.recode(tuple(self.model.baseline_hazards), UNSEEN_CODE)
                unseen_rows[" + ".join(strata)] = np.flatnonzero(codes == UNSEEN_CODE)
            for name, rows in unseen_rows.items():
                self.cause_counts[f"an unseen level of {name!r}"] += len(rows)

    def describe_unpredicted_rows(self) -> str:
        causes = (f"{count:,} with {cause}" for cause, count in (+self.cause_counts).most_common())
        return (
            f"{self.unpredicted_count:,} of {self.row_count:,} rows got NaN: {format_list(causes)}."
        )


def _name_columns(prefix: str, names: tuple[str, ...], values: Array) -> Batch:
    return {f"{prefix}_{name}": column for name, column in zip(names, values.T, strict=True)}


def _get_column(frame: pd.DataFrame, flag: str, name: str) -> pd.Series:
    if name not in frame.columns:
        suggestion = format_suggestion(name, map(str, frame.columns))
        raise InputError(f"{flag} {name!r} is not a column of the data.{suggestion}")
    return frame[name]


def _get_identifiers(frame: pd.DataFrame, name: str) -> Array:
    """The cells as a text file spells them, so that 007 stays 007. A missing one is empty."""
    verbatim_name = get_verbatim_name(name)
    column = _get_column(frame, "--id", verbatim_name if verbatim_name in frame else name)
    cells = column if column.dtype.kind in "fiub" else column.astype("str")
    return np.asarray(cells.astype(object).where(column.notna(), "").to_numpy())
