import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from leanfit.solvers.splines import fill_b_splines


@pytest.mark.parametrize(
    "knots", [[0, 1], [0, 0.2, 0.7, 1], [0, 0.5, 0.5, 0.5, 1], [0, 0, 0.5, 1], [0, 0.5, 1, 1]]
)
@pytest.mark.parametrize(("degree", "derivative"), [(0, 0), (1, 0), (3, 0), (3, 1), (3, 2), (6, 0)])
def test_b_splines_equal_scipy_within_and_beyond_the_knots(knots, degree, derivative):
    knots = np.array(knots, float)
    x, padded = np.append(knots, np.linspace(-1, 2, 31)), np.pad(knots, degree, mode="edge")
    expected = BSpline(padded, np.eye(len(padded) - degree - 1), degree)(x, derivative)
    basis = np.zeros_like(expected)
    fill_b_splines(x, knots, degree, derivative, basis)
    assert_allclose(basis, expected, 1e-11, 1e-11)
