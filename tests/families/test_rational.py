"""The compiled derivatives and exponentials equal the families' own and NumPy's."""

import numpy as np
import pytest

from leanfit.families import FAMILIES
from leanfit.families.exponential import compute_scalar_exp, compute_softplus
from leanfit.families.rational import convert_to_residuals

RATIONAL = {name: family for name, family in FAMILIES.items() if family.rational_gradient}


@pytest.mark.parametrize("family", RATIONAL.values(), ids=RATIONAL)
def test_compiled_derivatives_equal_those_of_the_family(family, rng):
    y, offset, roots = rng.uniform(0.01, 1, (3, 101))
    fitted, hessian_weights = rng.normal(size=101) * 3, np.empty(101)
    values = (fitted * roots)[None]
    row_table = np.array([y, offset, roots, 1 / roots])
    convert_to_residuals(family.rational_gradient, row_table, values, hessian_weights)
    mean = family.apply_inverse_link(fitted + offset)
    assert np.allclose(values[0] / roots, family.compute_negative_gradient(y, mean), 1e-13, 1e-14)
    assert np.allclose(hessian_weights, family.compute_hessian_weights(y, mean), 1e-13, 1e-14)


def test_scalar_exp_has_the_error_of_rounding_its_argument():
    x = np.linspace(-699, 699, 2001)
    values = np.array([compute_scalar_exp(value) for value in x])
    assert (np.abs(values / np.exp(x) - 1) < 3e-16 * (2 + np.abs(x))).all()


def test_softplus_equals_logaddexp():
    x = np.concatenate([np.linspace(-290, 290, 5801), [-1e300, 1e300, -np.inf, np.inf]])
    assert np.allclose(compute_softplus(x), np.logaddexp(0, x), rtol=1e-13, atol=1e-129)
    assert np.isnan(compute_softplus(np.array([np.nan]))).all()
