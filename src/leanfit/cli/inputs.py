"""Opening FILE, building folds and checking output paths, for all subcommands."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import leanfit as lf
from leanfit.cli.calls import RecordedValue, record_call
from leanfit.cli.messages import MessageTranslator
from leanfit.cli.signatures import FlagValues, get_keywords, select_arguments
from leanfit.data.sources import list_files, open_files, should_stream
from leanfit.errors import InputError, import_optional
from leanfit.runtime.output import is_special_file


def get_translator() -> MessageTranslator:
    return click.get_current_context().ensure_object(MessageTranslator)


def get_read_options(values: FlagValues) -> dict[str, Any]:
    options = select_arguments(lf.read, values)
    if values.get("no_header") and options.setdefault("header", False) is not False:
        raise InputError("--header and --no-header cannot be combined.")
    return options


def is_dataset_name(file: str) -> bool:
    return file.startswith("@") and not os.path.exists(file)


def open_data(file: str, values: FlagValues, can_stream: bool = False) -> RecordedValue:
    """A pandas frame, or a Dask frame if `can_stream` and FILE is large or on a cluster."""
    options = get_read_options(values)
    if is_dataset_name(file):
        data = record_call("lf.datasets", lf.datasets.load, file[1:])
    elif "scheduler" in values or (can_stream and should_stream(file)):
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        source = f"lf.read({file!r}{keywords})" if options else repr(file)
        data = RecordedValue(open_files(file, **options), source)
    else:
        data = record_call("lf", lf.read, file, **options)
    get_translator().user_texts.update(f"`{name}`" for name in data.value.columns)
    return data


def resolve_folds(values: FlagValues) -> FlagValues:
    """`values`, with the flags of `lf.folds` or `lf.holdout` combined into "cv"."""
    if "holdout" in values and "cv" in values:
        raise InputError("--holdout and --cv cannot be combined.")
    function = lf.holdout if "holdout" in values else lf.folds
    if not values.keys() & get_keywords(function).keys() - {"cv", "seed"}:
        return values
    return {**values, "cv": record_call("lf", function, **select_arguments(function, values))}


def check_output_paths(output_paths: Iterable[str | None], *input_paths: str) -> None:
    """Before any work, reject an output path that would overwrite an input or another output."""
    output_files = [Path(path).expanduser() for path in output_paths if path is not None]
    if not output_files:
        return
    used_files = {file.resolve() for path in input_paths for file in _list_input_files(path)}
    for file in output_files:
        if file.is_dir():
            raise InputError(f"Cannot write {file}: it is a directory.")
        if is_special_file(file):
            continue
        if (target := file.resolve()) in used_files:
            raise InputError(f"{file} is already used by this command; choose another path.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {file}: its directory does not exist.")
        used_files.add(target)


def _list_input_files(path: str) -> list[Path]:
    is_pipe = is_special_file(Path(path)) and not os.path.isdir(path)
    return [] if is_pipe or is_dataset_name(path) else list_files(path)


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        client = import_optional("distributed", "dask").Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach the scheduler at {address}: {error}") from error
    with client:
        yield
