"""Ctrl-C during one long call into compiled code that releases the GIL."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from leanfit.runtime.arrays import Array

_MIN_THREADED_COST = 2e9  # rows × columns²; a factorization of about half a second


def run_interruptibly[R](function: Callable[[Array], R], matrix: Array) -> R:
    """`function(matrix)`; for a large `matrix`, on a daemon thread that Ctrl-C abandons."""
    is_small = matrix.size * min(matrix.shape) < _MIN_THREADED_COST
    if is_small or threading.current_thread() is not threading.main_thread():
        return function(matrix)
    future: Future[R] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(matrix))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    while not future.done():
        wait([future], 0.1)
    return future.result()
