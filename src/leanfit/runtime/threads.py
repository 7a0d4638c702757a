"""Threads, Ctrl-C and progress bars.

All parallel work goes through `parallel_map`, with BLAS limited to one thread. The partition of a
job into tasks is independent of the thread count, and so is its result.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController
lazy from tqdm import tqdm

from leanfit.errors import check_count

_PROGRESS_DELAY_SECONDS = 2.0


class _Settings(NamedTuple):
    thread_count: int
    progress: bool | None
    retained: list[object]  # shared with the workers
    cancelled: threading.Event | None = None  # in a worker


class _Cancelled(BaseException):
    """Unwinds a worker whose job has failed or was interrupted."""


_current_settings: ContextVar[_Settings | None] = ContextVar("settings", default=None)


@cache
def _get_blas_libraries() -> tuple[list[LibController], list[LibController]]:
    """The BLAS libraries whose thread limit is process-wide, and those where it is per thread."""
    import_module("scipy.linalg")  # threadpoolctl finds only libraries that are loaded
    process_wide, per_thread = [], []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        uses_openmp = (
            isinstance(library, OpenBLASController) and library.threading_layer == "openmp"
        )
        if library.internal_api == "mkl" or (uses_openmp and os.name != "nt"):
            per_thread.append(library)
        else:
            process_wide.append(library)
    return process_wide, per_thread


def _set_blas_limits(limits: dict[LibController, int]) -> None:
    # threadpoolctl ignores every thread but the first that set an OpenBLAS limit. The last call to
    # finish may be on another thread, and the caller's own limits must work afterwards.
    if limits:
        OpenBLASController.clear_controlling_thread(force=True)
        for library, limit in limits.items():
            library.set_num_threads(limit)
        OpenBLASController.clear_controlling_thread()


def _limit_blas_threads(libraries: list[LibController]) -> dict[LibController, int]:
    """Limit the `libraries` to one thread, and return the previous limits that differ."""
    previous = {library: limit for library in libraries if (limit := library.num_threads) != 1}
    _set_blas_limits(dict.fromkeys(previous, 1))
    return previous


@dataclass
class _SharedBlasState:
    lock: threading.Lock = field(default_factory=threading.Lock)
    call_count: int = 0
    original_limits: dict[LibController, int] = field(default_factory=dict)


_blas_state = _SharedBlasState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_blas_state, "lock", threading.Lock()))


class _Context:
    """Apply `settings` and limit BLAS to one thread. The last of overlapping contexts restores the
    process-wide limits.
    """

    def __init__(self, settings: _Settings) -> None:
        self.settings = settings

    def __enter__(self) -> None:
        with _blas_state.lock:
            process_wide, per_thread = _get_blas_libraries()
            self.thread_limits = _limit_blas_threads(per_thread) if per_thread else {}
            if _blas_state.call_count == 0:
                _blas_state.original_limits = _limit_blas_threads(process_wide)
            _blas_state.call_count += 1
        self.token = _current_settings.set(self.settings)

    def __exit__(self, *_: object) -> None:
        _current_settings.reset(self.token)
        with _blas_state.lock:
            _blas_state.call_count -= 1
            _set_blas_limits(self.thread_limits)
            if _blas_state.call_count == 0:
                _set_blas_limits(_blas_state.original_limits)


def _get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def execution_context(
    n_jobs: int | None = None, progress: bool | None = None
) -> AbstractContextManager[None]:
    """Wrap a public call. Nested calls inherit the outermost `n_jobs` and `progress`."""
    if _current_settings.get():
        return nullcontext()
    thread_count = _get_cpu_count() if n_jobs in (None, -1) else check_count("n_jobs", n_jobs, 1)
    return _Context(_Settings(thread_count, progress, []))


def worker_context() -> AbstractContextManager[None]:
    """Wrap a task run by an external scheduler: one thread, and no progress bar."""
    return _Context(_Settings(thread_count=1, progress=False, retained=[]))


def retain_until_return(value: object) -> None:
    """Keep `value` alive until the public call returns or retains another."""
    if settings := _current_settings.get():
        settings.retained[:] = [value]


def get_thread_count() -> int:
    """The number of threads available to the caller: 1 inside a worker."""
    settings = _current_settings.get()
    return settings.thread_count if settings else _get_cpu_count()


def check_interrupted() -> None:
    """Raise in a worker whose job was cancelled. Call it periodically in long jobs."""
    settings = _current_settings.get()
    if settings and settings.cancelled and settings.cancelled.is_set():
        raise _Cancelled


def progress_bar(label: str | None, total: float) -> AbstractContextManager[Callable[[float], Any]]:
    """Enter to get a function that advances a bar on standard error. Only the outermost shows."""
    if label and (settings := _current_settings.get()) and _is_progress_shown(settings):
        return _show_progress_bar(label, total, settings)
    return nullcontext(lambda _: None)


def _is_progress_shown(settings: _Settings) -> bool:
    if settings.progress is not None:
        return settings.progress
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def _show_progress_bar(
    label: str, total: float, settings: _Settings
) -> Iterator[Callable[[float], Any]]:
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    delay = 0 if settings.progress else _PROGRESS_DELAY_SECONDS
    with (
        tqdm(
            desc=label, total=total, delay=delay, leave=False, bar_format=bar_format, miniters=0
        ) as bar,
        _current_settings.set(settings._replace(progress=False)),
    ):
        yield bar.update


def parallel_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    threaded: bool = True,
    label: str | None = None,
    total: int | None = None,
) -> list[R]:
    """Apply `function` to `items`, in order. Given `total`, `items` is consumed lazily.

    Pass `threaded=False` for tasks under about a millisecond, which only contend for the GIL.
    """
    if total is None:
        items = list(items)
        total = len(items)
    with execution_context(), progress_bar(label if total > 1 else None, total) as advance:
        thread_count = min(get_thread_count(), total) if threaded else 1
        if thread_count > 1:
            return _map_on_threads(function, items, thread_count, advance)
        results = []
        for item in items:
            check_interrupted()
            results.append(function(item))
            advance(1)
        return results


def _map_on_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    thread_count: int,
    advance: Callable[[float], Any],
) -> list[R]:
    """The calling thread only waits, so it receives Ctrl-C while all workers are in kernels."""
    cancelled = threading.Event()
    queue, lock = enumerate(items), threading.Lock()
    results: dict[int, R] = {}
    errors: list[BaseException] = []

    retained = settings.retained if (settings := _current_settings.get()) else []

    def run_tasks() -> None:
        with _Context(_Settings(1, False, retained, cancelled)):
            try:
                while True:
                    check_interrupted()
                    with lock:
                        task = next(queue, None)
                    if task is None:
                        return
                    results[task[0]] = function(task[1])
                    with lock:
                        advance(1)
            except BaseException as error:
                errors.append(error)
                cancelled.set()

    workers = [
        threading.Thread(target=copy_context().run, args=(run_tasks,), daemon=True)
        for _ in range(thread_count)
    ]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            while worker.is_alive():
                worker.join(0.1)
    finally:
        cancelled.set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]
