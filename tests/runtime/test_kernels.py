import os
import shutil
import subprocess
import sys
import time

import numba
import numpy as np
import pytest
from support import ROOT

from leanfit.runtime.kernels import kernel, non_allocating_kernel, subroutine

SOURCES = {
    "__init__": "",
    "constants": "OFFSET = 100\nUNUSED = 0\n",
    "inner": """
from leanfit.runtime.kernels import subroutine

@subroutine
def scale_value(x):
    return 2 * x
""",
    "middle": """
from leanfit.runtime.kernels import kernel
from toy.inner import scale_value

@kernel
def transform_value(x):
    return scale_value(x)
""",
    "outer": """
from leanfit.runtime.kernels import kernel, subroutine
from toy import middle
from toy.constants import OFFSET

@kernel
def compute_result(x):
    return _add_offset(middle.transform_value(x))

@subroutine
def _add_offset(x):
    return x + OFFSET
""",
}
IMPORT_KERNEL = "from toy.outer import compute_result as f; "


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "first" / "toy"
    directory.mkdir(parents=True)
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def run_python(package, code):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).strip()


def call_kernel(package):
    """Return the kernel's result and its number of cache hits, in a new process."""
    output = run_python(package, IMPORT_KERNEL + "print(f(1), len(f.dispatcher.stats.cache_hits))")
    return tuple(map(int, output.split()))


def wait_for_file(directory, pattern):
    deadline = time.monotonic() + 300
    while not any(directory.glob(pattern)) and time.monotonic() < deadline:
        time.sleep(0.1)


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_cache_is_invalidated_by_dependencies_only_and_stale_files_are_removed(package):
    assert call_kernel(package) == (102, 0)
    file_count = len(os.listdir(package / "__pycache__"))
    replace_text(package / "constants.py", "UNUSED = 0", "UNUSED = 1")
    assert call_kernel(package) == (102, 1)
    replace_text(package / "inner.py", "2 * x", "3 * x")
    assert call_kernel(package) == (103, 0)
    replace_text(package / "constants.py", "100", "200")
    (package / "__pycache__" / "deleted_module.function-1.py315.nbi").touch()
    assert call_kernel(package) == (203, 0)
    assert len(os.listdir(package / "__pycache__")) == file_count


def test_cache_key_depends_on_compile_options_but_not_on_the_install_path(package, tmp_path):
    code = IMPORT_KERNEL + "print(f.py_func.__qualname__)"
    expected = run_python(package, code)
    copy = shutil.copytree(package, tmp_path / "second" / "toy")
    ignore = shutil.ignore_patterns("__pycache__")
    library = shutil.copytree(ROOT / "src" / "leanfit", copy.parent / "leanfit", ignore=ignore)
    assert run_python(copy, code) == expected
    replace_text(library / "runtime" / "kernels.py", '"reassoc", ', "")
    assert run_python(copy, code) != expected


def test_deferred_kernel_is_interpreted_then_cached_by_another_process(package):
    code = f"""{IMPORT_KERNEL}from leanfit.runtime import deferral, interpreter
interpreter._SECONDS_PER_BYTECODE_BYTE = 1.0
with deferral.defer_compilation():
    print(f(1), len(f.dispatcher.signatures), len(f.dispatcher.stats.cache_hits))
"""
    assert run_python(package, code) == "102 0 0"
    wait_for_file(package, "__pycache__/outer.*.nbc")
    assert run_python(package, code) == "102 1 1"


def test_postponed_jobs_are_repeated_with_kernels_from_other_processes(package):
    code = f"""{IMPORT_KERNEL}import time
from toy.middle import transform_value as g
from leanfit.runtime import deferral, interpreter, threads
interpreter._SECONDS_PER_BYTECODE_BYTE = 1.0

def wait_for_cache():
    deadline, prefix = time.monotonic() + 300, g.cache_prefix
    while not any(prefix.parent.glob(prefix.name + "*.nbc")) and time.monotonic() < deadline:
        time.sleep(0.05)
    return "cached"

with threads.execution_context(n_jobs=2):
    results = list(deferral.run_with_parallel_compilation([lambda: g(0.5), wait_for_cache]))
print(results, len(g.dispatcher.stats.cache_hits))
"""
    assert run_python(package, code) == "[(1, 'cached'), (0, 1.0)] 1"


@pytest.mark.parametrize(("repeat_count", "signature_count"), [(1, 0), (10**12, 1)])
def test_deferred_job_is_interpreted_only_if_its_repeats_fit_the_budget(
    package, repeat_count, signature_count
):
    code = f"""{IMPORT_KERNEL}from leanfit.runtime import deferral, interpreter, threads
interpreter._SECONDS_PER_BYTECODE_BYTE = 1.0
deferral.compile_in_background = lambda *overloads: None
with deferral.defer_compilation(), threads.execution_context(n_jobs=1):
    results = list(deferral.run_with_parallel_compilation([lambda: f(1)], {repeat_count}))
print(results, len(f.dispatcher.signatures))
"""
    assert run_python(package, code) == f"[(0, 102)] {signature_count}"


@pytest.mark.skipif(sys.platform != "linux", reason="object files are for Linux only")
def test_exported_kernel_runs_without_numba_until_a_dependency_changes(package, tmp_path):
    replace_text(package / "middle.py", "import kernel", "import non_allocating_kernel as kernel")
    code = f"""import os, sys
os.environ["NUMBA_CACHE_DIR"] = {str(tmp_path / "cache")!r}
from leanfit.runtime import deferral
from toy.middle import transform_value
with deferral.defer_compilation():
    print(transform_value(4), "numba" in sys.modules)
"""
    assert run_python(package, code) == "8 True"
    wait_for_file(tmp_path / "cache", "toy.middle.*.obj")
    assert run_python(package, code) == "8 False"
    replace_text(package / "inner.py", "2 * x", "3 * x")
    without_compiler = "deferral.compile_in_background = lambda *overloads: None\nwith deferral"
    assert run_python(package, code.replace("with deferral", without_compiler)) == "12 True"


def test_cache_key_is_the_same_before_and_after_numba_is_loaded():
    code = """from leanfit.solvers import blocks
from leanfit.solvers.subsets import householder
from leanfit.runtime import kernels
{}
from leanfit.solvers.subsets.stepwise_moves import take_steps
from leanfit.solvers.penalized.active_set import _solve_lams
print(take_steps.digest, _solve_lams.digest)
"""
    digests = [run_python(ROOT / "tests", code.format(x)) for x in ("", "kernels.load_numba()")]
    assert digests[0] == digests[1]


def test_kernel_without_source_file_runs_uncached():
    function = eval("lambda x: x + 1")
    with pytest.raises(RuntimeError):
        numba.njit(cache=True)(function)
    assert kernel(function)(1) == 2


@subroutine
def sum_ones(count):
    return np.ones(count).sum()


def test_subroutine_inherits_the_allocation_setting_of_its_kernel():
    def call_subroutine(count):
        return sum_ones(count)

    call_subroutine.__module__ = "uncached"  # both kernels would share one cache entry
    assert kernel(call_subroutine)(3) == 3
    with pytest.raises(numba.TypingError, match="sum_ones"):
        non_allocating_kernel(call_subroutine)(3)
