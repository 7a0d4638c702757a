"""Compile kernels into the disk cache in other processes."""

import gc
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from bisect import insort
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

lazy import numba

from leanfit.runtime.argument_types import Overload, make_example
from leanfit.runtime.threads import get_thread_count
lazy from leanfit.runtime.exporter import export_kernel
lazy from leanfit.runtime.object_files import get_object_path

_MARKER_LIFETIME_SECONDS = 60


def compile_in_background(to_compile: Collection[Overload], to_export: Iterable[Overload]) -> None:
    """Return at once, and leave a detached process that compiles for later runs."""
    to_export = [item for item in to_export if _acquire_marker(get_object_path(*item))]
    kernels = {kernel for kernel, _ in to_compile}
    kernels = {kernel for kernel in kernels if _acquire_marker(kernel.cache_prefix)}
    to_compile = [item for item in to_compile if item[0] in kernels]
    if not (to_compile or to_export):
        return
    with suppress(OSError), tempfile.TemporaryFile() as requests:
        for overload in to_compile:
            _KernelPickler(requests).dump((overload, False))
        for overload in to_export:
            _KernelPickler(requests).dump((overload, True))
        requests.seek(0)
        process = _start_compiler(stdin=requests, stdout=subprocess.DEVNULL, start_new_session=True)
        process.returncode = 0  # it outlives this process, and is never waited for


class CompilerPool:
    """Compiles the submitted kernels, the slowest first, in this process and in others."""

    def __init__(self) -> None:
        self.pending: list[Overload] = []
        self.condition = threading.Condition()
        self.finished: SimpleQueue[Overload] = SimpleQueue()
        self.processes: list[subprocess.Popen[bytes]] = []
        self.is_closed = False

    def submit(self, overload: Overload) -> None:
        with self.condition:
            insort(self.pending, overload, key=lambda item: item[0].interpreted.compile_seconds)
            self.condition.notify()
        if overload[0].cache_prefix and len(self.processes) + 1 < get_thread_count():
            with suppress(OSError):
                process = _start_compiler(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                self.processes.append(process)
                threading.Thread(target=self._feed_process, args=(process,), daemon=True).start()

    def get_compiled(self) -> Overload:
        """One that another process has finished, or else one that this process compiles now."""
        with self.condition:
            overload = self.pending.pop() if self.pending and self.finished.empty() else None
        overload = overload or self.finished.get()
        _compile_overload(overload)  # from the cache, unless the other process has failed
        return overload

    def close(self) -> None:
        with self.condition:
            self.is_closed = True
            self.condition.notify_all()
        for process in self.processes:
            process.kill()
            process.wait()

    def _feed_process(self, process: Any) -> None:
        """Send one request at a time. The process replies to each with a byte."""
        with suppress(OSError), process:
            is_running = True
            while is_running:
                with self.condition:
                    self.condition.wait_for(lambda: self.pending or self.is_closed)
                    if self.is_closed:
                        return
                    overload = self.pending.pop()
                try:
                    _KernelPickler(process.stdin).dump((overload, False))
                    process.stdin.flush()
                    is_running = bool(process.stdout.read(1))
                finally:
                    self.finished.put(overload)


def _compile_overload(overload: Overload) -> None:
    kernel, signature = overload
    kernel.dispatcher.compile(tuple(map(numba.typeof, make_example(signature))))


def _start_compiler(**options: Any) -> subprocess.Popen[bytes]:
    """The process holds neither the standard streams nor the working directory."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stderr=subprocess.DEVNULL,
        cwd=Path(sys.executable).parent,
        env=os.environ | {"PYTHONPATH": search_path},
        **options,
    )


class _KernelPickler(pickle.Pickler):
    """Passes kernels by name."""

    def reducer_override(self, value: Any) -> Any:
        if function := getattr(value, "py_func", None):
            return import_kernel, (function.__module__, function.__name__)
        return NotImplemented


def import_kernel(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _acquire_marker(cache_prefix: Path | None) -> bool:
    """False if the file cannot be written, or if another run is probably writing it."""
    if cache_prefix is None:
        return False
    marker = Path(f"{cache_prefix}.pending")
    try:
        if marker.exists() and time.time() - marker.stat().st_mtime < _MARKER_LIFETIME_SECONDS:
            return False
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    except OSError:
        return False
    return True


def _serve_requests() -> None:
    gc.set_threshold(400_000)  # the compiler creates many long-lived objects
    requests: Any = sys.stdin.buffer
    while requests.peek(1):
        overload, is_export = pickle.load(requests)
        _compile_overload(overload)
        if is_export:
            export_kernel(*overload)
        os.write(sys.stdout.fileno(), b".")


if __name__ == "__main__":
    _serve_requests()
