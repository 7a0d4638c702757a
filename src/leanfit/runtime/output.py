"""Output streams: regular files are replaced atomically, pipes and devices are written in place."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from leanfit.errors import InputError

MAX_SYMLINK_DEPTH = 40


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Open `path` for UTF-8 text. A regular file changes only if the block raises no exception."""
    target = Path(path).expanduser()
    try:
        if (descriptor := _find_descriptor(target)) is not None:
            # Reopening would truncate a file that the shell has redirected the descriptor to.
            if sys.stdout is not None:
                sys.stdout.flush()
            with open(descriptor, "w", encoding="utf-8", newline="", closefd=False) as stream:
                yield stream
        elif is_special_file(target):
            with target.open("w", encoding="utf-8", newline="") as stream:
                yield stream
        else:
            with _replace_file(target.resolve()) as stream:
                yield stream
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def is_special_file(path: Path) -> bool:
    """Whether `path` exists and is not a regular file."""
    return path.exists() and not path.is_file()


def _find_descriptor(path: Path) -> int | None:
    """The file descriptor that a path such as /dev/stdout or /dev/fd/3 refers to."""
    descriptor_directory = Path("/dev/fd").resolve()
    for _ in range(MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == descriptor_directory:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _replace_file(target: Path) -> Iterator[TextIO]:
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("x", encoding="utf-8", newline="") as stream:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield stream
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
