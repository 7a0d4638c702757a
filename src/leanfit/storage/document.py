"""Reading and writing the JSON document of a saved model, with a checksum for each section."""

import hashlib
import json
import math
import os
import reprlib
from pathlib import Path
from typing import Any, cast

import numpy as np

from leanfit.data.types import FilePath
from leanfit.errors import InputError
from leanfit.runtime.output import open_atomic
from leanfit.storage.schema import FORMAT_NAME, FORMAT_VERSION, ModelDocument
from leanfit.storage.type_check import EntryError, check_type


def to_json_types(value: Any) -> Any:
    """Convert `value` to JSON types, with None for NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def compute_checksum(section: Any) -> str:
    """A hash that is independent of whitespace, key order and the spelling of numbers."""

    def parse_number(text: str) -> float:
        return float(text) + 0.0  # the addition turns -0.0 into 0.0

    normalized = json.loads(json.dumps(section), parse_int=parse_number, parse_float=parse_number)
    canonical_text = json.dumps(normalized, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical_text.encode()).hexdigest()[:16]


def write_document(document: ModelDocument, path: FilePath) -> None:
    checksums = {key: compute_checksum(section) for key, section in document.items()}
    text = json.dumps({**document, "checksums": checksums}, indent=1, allow_nan=False)
    with open_atomic(path) as stream:
        stream.write(text + "\n")


def read_document(path: FilePath) -> dict[str, Any]:
    """Parse a file and check its format name and version, but not its sections."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the path of a saved model, not a {type(path).__name__}.")
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a saved model: {error}.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError(f"{path} is not a saved model: format must be {FORMAT_NAME!r}.")
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged: format_version is {reprlib.repr(version)}.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, but this leanfit reads versions up to "
            f"{FORMAT_VERSION}. Upgrade leanfit."
        )
    return document


def verify_document(content: dict[str, Any]) -> ModelDocument:
    """Check the types and checksums of a file in the current format, and return its sections."""
    sections = dict(content)
    checksums = sections.pop("checksums", None)
    check_type(sections, ModelDocument)
    if not isinstance(checksums, dict):
        raise EntryError("is missing or is not an object", "checksums")
    for key, section in sections.items():
        if checksums.get(key) != compute_checksum(section):
            raise EntryError("does not match its entry in checksums", key)
    return cast(ModelDocument, sections)
