"""A cross-validated lasso on Parquet files far larger than the memory that it may use.

Each measurement is a process of its own, which is killed if it ever holds over 2 GB. The files
(8 GB) are written to the temporary directory, or to the one that LEANFIT_BENCHMARK_DATA names.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import main, row, synthetic

MEMORY_LIMIT = 2e9
FILE_COUNT, ROW_COUNT, COLUMN_COUNT = 100, 100_000, 100

_TIMING_SCRIPT = """
import json, sys, time
import dask.dataframe as dd
{setup}
def run_job(files):
    frame = dd.read_parquet(files)
    {call}
files = sys.argv[1:]
run_job(files[:1])
start = time.perf_counter()
run_job(files)
print(json.dumps(time.perf_counter() - start))
"""
JOBS = {
    "leanfit": ("import leanfit as lf", "lf.lasso('y ~ .', frame, cv=10).select('cv')"),
    "read and sum": ("", "frame.sum().compute()"),
    "dask-glm": (
        "from dask_glm.algorithms import admm; from dask_glm.families import Normal",
        "X = frame.to_dask_array(lengths=True); "
        "admm(X[:, :-1], X[:, -1], regularizer='l1', lamduh=1000, family=Normal, max_iter=10)",
    ),
}

_temporary_directory = tempfile.TemporaryDirectory()


@cache
def write_files():
    directory = Path(os.environ.get("LEANFIT_BENCHMARK_DATA", _temporary_directory.name))
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"part.{number}.parquet" for number in range(FILE_COUNT)]
    effects = np.where(np.arange(COLUMN_COUNT) % 5, 0, 1.0)
    for seed, name in enumerate(paths):
        if not name.exists():
            X, noise = synthetic(ROW_COUNT, COLUMN_COUNT, effects=0, order="F", seed=seed)
            frame = pd.DataFrame(X).add_prefix("x").assign(y=X @ effects + 3 * noise)
            frame.to_parquet(name, use_dictionary=False)
    return paths


def measure_job(job, paths):
    """Seconds and peak resident megabytes; infinite seconds if MEMORY_LIMIT was exceeded."""
    setup, call = JOBS[job]
    command = [
        sys.executable,
        "-c",
        _TIMING_SCRIPT.format(setup=setup, call=call),
        *map(str, paths),
    ]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        peak = 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            if peak > MEMORY_LIMIT:
                process.kill()
                return np.inf, peak / 1e6
            time.sleep(0.02)
        return json.loads(process.stdout.read()), peak / 1e6


def benchmark_lasso(count, peers, repeats=3):
    """The jobs are interleaved, so that a cold disk cache does not bias one of them."""
    paths = write_files()[:count]
    rounds = [{job: measure_job(job, paths) for job in ("leanfit", *peers)} for _ in range(repeats)]
    results = {
        job: (min(each[job][0] for each in rounds), max(each[job][1] for each in rounds))
        for job in rounds[0]
    }
    note = "peak " + ", ".join(
        f"{job} {peak:,.0f} MB" + (" (killed at the memory limit)" if seconds == np.inf else "")
        for job, (seconds, peak) in results.items()
    )
    size = sum(name.stat().st_size for name in paths) / 1e9
    description = f"10-fold lasso, {count * ROW_COUNT:,} × {COLUMN_COUNT}, {size:.1f} GB of Parquet"
    row(description, results.pop("leanfit")[0], {job: r[0] for job, r in results.items()}, note)


CASES = {
    "tenth": lambda: benchmark_lasso(FILE_COUNT // 10, ["read and sum"]),
    "third": lambda: benchmark_lasso(3 * FILE_COUNT // 10, ["read and sum"]),
    "whole": lambda: benchmark_lasso(FILE_COUNT, ["read and sum"]),
    "dask-glm": lambda: benchmark_lasso(
        3, ["dask-glm"] if find_spec("dask_glm") else [], repeats=1
    ),
}

if __name__ == "__main__":
    main(CASES)
