import numpy as np
import pytest
from scipy import sparse
from support import close
from survival_oracles import compute_concordance, compute_loss_and_gradient, simulate_survival

from leanfit.families import get_family
from leanfit.families.concordance import count_concordant_pairs
from leanfit.families.logarithm import compute_scalar_log


@pytest.fixture(params=range(8))
def data(request):
    case = request.param
    return simulate_survival(30 + 7 * case, 3, case, case % 2, case // 2 % 2, 1 + 3 * (case // 4))


def encode_response(data):
    return np.column_stack(
        [data[["start", "stop", "event", "site"]].astype(float), np.ones(len(data))]
    )


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e6), (30, 0), (2000, 0)])
def test_deviance_and_gradient_equal_the_definition_at_any_range(data, ties, scale, shift):
    weights, eta = data["w"].to_numpy(), scale * data["x0"].to_numpy() + shift
    likelihood = get_family("cox", ties).make_likelihood(encode_response(data), weights)
    loss, gradient = compute_loss_and_gradient(data, eta - shift, weights, ties)
    close(likelihood.compute_deviance(eta) / 2 + likelihood.saturated_loss, loss, 1e-10)
    close(likelihood.compute_negative_gradient(eta), gradient, 1e-9)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_information_is_the_derivative_of_the_score(data, ties):
    X, eta = data[["x0", "x1", "x2"]].to_numpy(), data["x0"].to_numpy()
    likelihood = get_family("cox", ties).make_likelihood(
        encode_response(data), data["w"].to_numpy()
    )
    lower, upper = (likelihood.compute_negative_gradients(eta + h * X.T) @ X for h in (-1e-5, 1e-5))
    close(likelihood.compute_information(X, eta), (lower - upper) / 2e-5, 1e-7)
    close(likelihood.compute_information(sparse.csr_array(X), eta), (lower - upper) / 2e-5, 1e-7)


def test_concordance_equals_the_count_of_pairs(data):
    etas, weights = data[["x0", "x1"]].round(1).to_numpy(), data["w"].to_numpy()
    concordant, total = count_concordant_pairs(encode_response(data), etas, weights)
    close(concordant / total, [compute_concordance(data, eta, weights) for eta in etas.T], 1e-12)


def test_compute_scalar_log_is_accurate_to_rounding():
    x = np.append(np.geomspace(1e-300, 1e300, 501), np.linspace(0.5, 2, 501))
    logarithms = np.array([compute_scalar_log(value) for value in x])
    assert (np.abs(logarithms - np.log(x)) <= 5e-16 * np.abs(np.log(x))).all()
