"""The compiled search of subtrees, against enumeration."""

from itertools import combinations

import numpy as np
import pytest
from support import close

import leanfit as lf
from leanfit.solvers.submodels import branch_and_bound, subtrees


def simulate_response(family, eta, rng):
    if family == "binomial":
        return (eta + rng.logistic(size=len(eta)) > 0).astype(float)
    return rng.poisson(np.exp(eta / 2)) if family == "poisson" else rng.gamma(2, np.exp(eta / 2))


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
@pytest.mark.parametrize("case", range(4))
def test_search_equals_enumeration(family, case, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_MAX_INTERPRETED_FITS", 0)
    monkeypatch.setattr(subtrees, "_CALL_WORK", 0)  # so that searches are resumed
    searches, search_subtree = [], subtrees.search_subtree
    monkeypatch.setattr(subtrees, "search_subtree", lambda *a: searches.append(search_subtree(*a)))
    rng, n, p = np.random.default_rng(case), 120, 7
    X = rng.standard_t(5, (n, p)) + case * 0.3 * rng.standard_normal((n, 1))
    y = simulate_response(family, X @ rng.choice([-0.4, 0.4], p), rng)
    options = {"family": family, "intercept": case != 1}
    if case % 2:
        options |= {"weights": rng.uniform(0.5, 2, n), "offset": rng.normal(0, 0.3, n)}
    path = lf.best_subsets(X, y, nbest=1 + case // 2, **options)
    assert searches and path.optimal
    for size in range(1, p + 1):
        fits = [lf.fit_glm(X[:, s], y, **options) for s in combinations(range(p), size)]
        expected = sorted(fit.criteria["deviance"] for fit in fits)[: 1 + case // 2]
        close(path.table["deviance"][path.table["size"] == size], expected, 1e-8)
