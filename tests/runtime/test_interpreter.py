from collections import namedtuple

import numpy as np
import pytest
from support import read

import leanfit as lf
from leanfit.runtime import interpreter
from leanfit.runtime.interpreter import InterpretedFunction, NotInterpretedError
from leanfit.runtime.kernels import Kernel

Pair = namedtuple("Pair", "first second")


@pytest.fixture
def unlimited_budget(monkeypatch):
    monkeypatch.setattr(interpreter, "_SECONDS_PER_BYTECODE_BYTE", 1e3)


def test_views_of_one_buffer_stay_aliased_and_are_written_back(unlimited_budget):
    def fill_and_sum(pair):
        pair.first[:] = 2.0
        return pair.second.sum()

    matrix = np.zeros((3, 4), order="F")
    assert InterpretedFunction(fill_and_sum)(Pair(matrix[1], matrix[:, ::-2])) == 4
    np.testing.assert_array_equal(matrix.sum(axis=1), [0, 8, 0])


@pytest.mark.parametrize("divisor", [0, 1], ids=["exception", "timeout"])
def test_failed_call_leaves_arguments_unchanged(divisor):
    def loop_forever(values, divisor):
        while True:
            for index in range(len(values)):
                values[index] += 1
                values[index] += 1 / divisor

    values = np.zeros(3)
    with pytest.raises(NotInterpretedError):
        InterpretedFunction(loop_forever)(values, divisor)
    assert not values.any()


def test_large_array_is_not_interpreted(unlimited_budget):
    with pytest.raises(NotInterpretedError):
        InterpretedFunction(lambda values: values[0])(np.zeros(10**6))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lf.lasso, {}),
        (lf.lasso, {"family": "poisson", "n_lam": 8}),
        (lf.lasso, {"by": "term", "n_lam": 8}),
        (lf.lasso, {"penalty": "mcp", "n_lam": 8}),
        (lf.elastic_net, {"alpha": 0.3, "n_lam": 20}),
        (lf.ridge, {}),
        (lf.best_subsets, {"nbest": 2}),
        (lf.stepwise, {"direction": "forward"}),
        (lf.stepwise, {"direction": "backward"}),
        (lf.pcr, {}),
        (lf.pls, {}),
    ],
)
def test_interpreted_path_equals_compiled_path(monkeypatch, unlimited_budget, function, options):
    arguments = "interlocks ~ log(assets) + sector + nation", read("ornstein")
    expected = function(*arguments, cv=3, **options)
    monkeypatch.setattr(
        Kernel, "__call__", lambda kernel, *values: InterpretedFunction(kernel.py_func)(*values)
    )
    actual = function(*arguments, cv=3, **options)
    np.testing.assert_allclose(actual.coefs, expected.coefs, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(actual.table["cv_error"], expected.table["cv_error"], rtol=1e-7)
