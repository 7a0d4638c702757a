import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from support import read

import leanfit as lf
from leanfit.runtime.argument_types import describe_type, make_example
from leanfit.runtime.exporter import export_kernel
from leanfit.runtime.hooks import call_handler
from leanfit.runtime.kernels import kernel, non_allocating_kernel
from leanfit.runtime.object_files import get_object_path, load_kernel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="object files are for Linux only")


class Inputs(NamedTuple):
    matrix: np.ndarray
    flags: tuple[bool, np.uint8]


@pytest.fixture(autouse=True)
def use_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "reload_config", lambda: None)


def export_and_load(function, *arguments):
    signature = describe_type(arguments)
    export_kernel(function, signature)
    return load_kernel(get_object_path(function, signature))


def make_uncached(function, decorator=non_allocating_kernel):
    function.__module__ = "uncached"
    return decorator(function)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((3, 2)),
        np.zeros((3, 2), np.float32, order="F"),
        np.zeros((4, 4), bool)[::2, ::-1],
        np.zeros((3, 1), order="F"),
        np.zeros((0, 3), np.uint64),
        np.broadcast_to(1.0, (3,)),
    ],
)
def test_example_has_the_numba_type_of_the_original(array):
    value = Inputs(array, (True, np.uint8(1))), 1, 0.5, None
    assert numba.typeof(make_example(describe_type(value))) == numba.typeof(value)


def test_arguments_and_results_of_every_kind_are_passed():
    def combine_values(inputs, out, scale, count, large, absent):
        for i in range(len(out)):
            out[i] = inputs.matrix[i, 1] * scale + np.exp(0.0 * count)
        return inputs.flags[0], count - inputs.flags[1], scale, large, absent is None

    matrix, out = np.arange(24.0).reshape(4, 6)[::-2, ::3], np.zeros(2, np.float32)
    large = np.uint64(2**64 - 1)
    arguments = Inputs(matrix, (False, np.uint8(200))), out, np.float32(0.5), -3, large, None
    result = export_and_load(make_uncached(combine_values), *arguments)(*arguments)
    assert result == (False, -203, 0.5, 2**64 - 1, True)
    np.testing.assert_array_equal(out, [11.5, 5.5])


def test_exception_in_kernel_is_raised():
    function = export_and_load(make_uncached(lambda values, index: values[index]), (1, 2), 0)
    assert function((1, 2), 1) == 2
    with pytest.raises(RuntimeError):
        function((1, 2), 5)


@pytest.mark.parametrize(
    "function", [lambda values: np.ones(len(values)).cumsum()[-1], lambda values: values]
)
def test_kernel_that_needs_numba_gets_an_empty_file(function):
    assert export_and_load(make_uncached(function, kernel), np.zeros(3)) is None


def test_exported_lasso_equals_compiled_lasso():
    loaded = {}

    def call_exported(function, arguments):
        if (key := (function, describe_type(arguments))) not in loaded:
            loaded[key] = export_and_load(function, *arguments)
        return loaded[key](*arguments)

    arguments = "Salary ~ .", read("hitters")
    with call_handler.set(call_exported):
        actual = lf.lasso(*arguments, cv=3)
    assert len(loaded) > 2
    np.testing.assert_allclose(actual.coefs, lf.lasso(*arguments, cv=3).coefs, rtol=1e-9)
