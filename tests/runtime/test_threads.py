import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import regression
from threadpoolctl import threadpool_info, threadpool_limits

import leanfit as lf
from leanfit.runtime.threads import check_interrupted, execution_context, parallel_map


def get_blas_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    lf.ols(*regression())  # loads every BLAS library
    with threadpool_limits(2, user_api="blas"):
        yield


def test_keyboard_interrupt_stops_workers():
    finished = [threading.Event(), threading.Event()]
    started = threading.Barrier(2, lambda: signal.raise_signal(signal.SIGINT))

    def run_until_interrupted(event):
        try:
            started.wait(30)
            deadline = time.monotonic() + 30
            while time.monotonic() < deadline:
                check_interrupted()
                time.sleep(0.001)
        except BaseException:
            event.set()
            raise

    with pytest.raises(KeyboardInterrupt), execution_context(n_jobs=2):
        parallel_map(run_until_interrupted, finished)
    assert all(event.wait(30) for event in finished)


def test_worker_exception_propagates_to_caller():
    with pytest.raises(ZeroDivisionError), execution_context(n_jobs=2):
        parallel_map(lambda number: 1 / number, [3, 2, 0, 1])


def test_blas_is_limited_in_workers_and_restored_afterwards(two_blas_threads):
    with execution_context(n_jobs=2):
        assert parallel_map(lambda _: get_blas_limits(), range(2)) == [{1}, {1}]
    assert get_blas_limits() == {2}


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_blas_limits_are_restored_after_overlapping_calls(two_blas_threads, exit_order):
    def run_call(entered, released):
        with execution_context():
            entered.set()
            released.wait(30)
            return get_blas_limits()

    with ThreadPoolExecutor(2) as executor:
        calls = []
        for _ in range(2):
            entered, released = threading.Event(), threading.Event()
            calls.append((released, executor.submit(run_call, entered, released)))
            assert entered.wait(30)
        for index in exit_order:
            released, future = calls[index]
            released.set()
            assert future.result() == {1}
        assert get_blas_limits() == {2}


def test_other_threads_can_set_blas_limits_after_a_call(two_blas_threads):
    def get_limits_inside_block():
        with threadpool_limits(1, user_api="blas"):
            return get_blas_limits()

    lf.ols(*regression())
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_limits_inside_block).result() == {1}


def test_progress_is_written_to_stderr_only_when_requested(capsys):
    lf.ridge(*regression(), cv=5)
    assert capsys.readouterr() == ("", "")
    lf.ridge(*regression(), cv=5, progress=True)
    out, error = capsys.readouterr()
    assert not out
    assert "Cross-validating" in error
