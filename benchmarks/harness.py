"""What the benchmarks share: data, timing, memory, R, and one way to print a row.

A benchmark file holds a dict from case name to function, and ends with `main(CASES)`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "tests" / "fixtures"


def synthetic(n, p, *, effects=20, rho=0.5, snr=3.0, kind="chain", order="C", seed=0):
    """Gaussian columns and a sparse linear response.

    kind: "chain" (correlation rho^|i-j|), "factors" (five latent factors), or "scales" (a chain in
    units from 1e-3 to 1e3). With no effects, y is pure noise.
    """
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((p, n))
    if kind == "factors":
        columns += rng.standard_normal((p, 5)) @ rng.standard_normal((5, n)) / np.sqrt(5)
    else:
        for j in range(1, p):
            columns[j] = rho * columns[j - 1] + np.sqrt(1 - rho**2) * columns[j]
    signal = rng.choice([-1.0, 1.0], effects) @ columns[rng.choice(p, effects, replace=False)]
    y = signal + rng.standard_normal(n) * (signal.std() / np.sqrt(snr) if effects else 1)
    if kind == "scales":
        columns *= 10 ** rng.uniform(-3, 3, (p, 1))
    return np.asarray(columns.T, order=order), y


def fold_labels(n, k=10, seed=0):
    """Labels from 1 to k, as R wants them."""
    return np.random.default_rng(seed).permutation(n) % k + 1


def seconds(call, *, warm=True, budget=2.0):
    """The best time of up to five calls within the budget, and the last call's result."""
    if warm:
        call()
    times = []
    while len(times) < 5 and sum(times) < budget:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes(call):
    """The most memory that Python and NumPy held during the call, beyond what they held before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


_R_SCRIPT = """
if (!all(sapply(c({packages}), require, character.only = TRUE, quietly = TRUE))) quit(status = 9)
{inputs}
{setup}
times <- c(); before <- sum(gc(reset = TRUE)[, 2])
while (length(times) < 6 && sum(times) < 2) {{
  start <- Sys.time(); result <- {{ {call} }}
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (length(times) == 1) megabytes <- sum(gc()[, 6]) - before
}}
writeBin(c(min(times), megabytes, as.numeric({value})), "result")
"""


def r_seconds(packages, call, *, setup="", value="c()", **inputs):
    """Time `call` in R: (seconds, peak megabytes, `value` as a flat array), or None without R.

    `inputs` are arrays or pandas frames, which R sees by name; `value` may use `result`.
    """
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as name:
        directory, lines = Path(name), []
        for key, data in inputs.items():
            if hasattr(data, "columns"):
                data.to_csv(directory / key, index=False)
                lines.append(f'{key} <- read.csv("{key}", stringsAsFactors = TRUE)')
                continue
            data = np.asarray(data, float)
            data.T.tofile(directory / key)
            lines.append(f'{key} <- readBin("{key}", "double", {data.size})')
            if data.ndim == 2:
                lines.append(f"dim({key}) <- c{data.shape}")
        names = ", ".join(map(json.dumps, packages))
        script = _R_SCRIPT.format(
            packages=names, inputs="\n".join(lines), setup=setup, call=call, value=value
        )
        (directory / "run.R").write_text(script)
        done = subprocess.run(["Rscript", "run.R"], cwd=directory, capture_output=True, text=True)
        if done.returncode == 9:
            return None
        if done.returncode:
            raise RuntimeError(done.stderr)
        result = np.fromfile(directory / "result")
    return result[0], result[1], result[2:]


def time_in_interpreter(variable, script, **inputs):
    """Run a peer's `script` in the Python that the environment `variable` names, or return None.

    The script reads inputs.npz from the directory in its argument, and writes result.npz there.
    """
    if not (interpreter := os.environ.get(variable)):
        return None
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "inputs.npz"), **inputs)
        subprocess.run([interpreter, "-E", Path(__file__).with_name(script), directory], check=True)
        return dict(np.load(Path(directory, "result.npz")))


def row(work, ours, peers, note=""):
    """Print a Markdown row. `peers` maps a name to its seconds, or to None if it is absent."""
    timed = sorted((t, name) for name, t in peers.items() if t is not None)
    others = "; ".join(f"{name} {t:.3g} s" for t, name in timed) or "none installed"
    ratio = f"{timed[0][0] / ours:.{1 if timed[0][0] > ours / 10 else 2}f}x" if timed else ""
    print(f"| {work} | {ours:.3g} s | {others} | {ratio} | {note} |", flush=True)


def main(cases):
    """Run the cases whose names contain any of the command's words, or else all of them."""
    if "OPENBLAS_CORETYPE" in os.environ:
        print("OPENBLAS_CORETYPE is set, which may slow every tool.", file=sys.stderr)
    print("| Work | leanfit | Peers | Ratio | Accuracy and memory |\n|---|---|---|---|---|")
    for name, case in cases.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            case()
