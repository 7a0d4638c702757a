"""Subset searches by deviance, against fits of every model and of every move."""

from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from support import read

import leanfit as lf
from leanfit.families import FAMILIES
from leanfit.fitting.criteria import compute_deviance_criteria
from leanfit.solvers.glm import solve_glm
from leanfit.solvers.submodels import branch_and_bound
from leanfit.solvers.submodels import fitter as fitter_module
from leanfit.solvers.submodels.bounds import bound_additions, bound_deletions
from leanfit.solvers.submodels.fitter import SubmodelFitter
from leanfit.solvers.subsets.problem import SubsetProblem

RESPONSES = {
    "binomial": ("binary", "binomial"),
    "counts": ("cbind(successes, failures)", "binomial"),
    "poisson": ("count", "poisson"),
    "gamma": ("duration", "gamma"),
    "negative_binomial": ("overdispersed", "negative_binomial"),
    "cox": ("Surv(time, event)", "cox"),
    "multinomial": ("label", "multinomial"),
}
DESIGNS = {
    "plain": "a + b + c + d + e + f",
    "hierarchy": "a * g + b * c",
    "dependent": "a + b + total + twice + c + g",
    "separated": "a + b + c + rare + g",
    "collinear": "a + near + b + shifted + skewed",
}
BIRTHWT = "low ~ age + lwt + race + smoke + ptl + ht + ui"


def simulate(seed, n=120):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6)) + 0.8 * rng.normal(size=(n, 1))
    data = pd.DataFrame(X, columns=list("abcdef"))
    eta = X @ (rng.normal(size=6) * [0.5, 0.3, 0.1, 0.1, 0, 0.3])
    trials, duration = rng.integers(1, 6, n), rng.gamma(2, np.exp(eta))
    successes = rng.binomial(trials, special.expit(eta))
    utilities = np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))
    data = data.assign(
        g=rng.choice(list("uvw"), n), total=data.a + data.b, twice=2 * data.c,
        near=data.a + 1e-5 * data.d, shifted=data.e + 1e6, skewed=np.exp(data.f),
        binary=rng.binomial(1, special.expit(eta)), successes=successes,
        failures=trials - successes, count=rng.poisson(np.exp(eta)), duration=duration,
        overdispersed=rng.poisson(duration), time=np.ceil(4 * duration),
        event=rng.binomial(1, 0.7, n), weight=rng.uniform(0.5, 3, n),
        label=np.array(list("xyz"))[utilities.argmax(axis=1)], rare=np.arange(n) < 5,
    )  # fmt: skip
    data.loc[data.rare, ["binary", "successes", "count", "overdispersed", "event"]] = 0
    data.loc[data.rare, ["failures", "label"]] = 2, "x"
    return data


def list_cases(designs):
    """Every design for the binomial family, and alternate ones for the others."""
    pairs = product(enumerate(RESPONSES), enumerate(designs))
    return [(response, design) for (i, response), (j, design) in pairs if not i or (i + j) % 2]


class Oracle:
    """Each model is fitted from scratch, as `fit_glm` does."""

    def __init__(self, path):
        self.sample, self.layout = path.design.sample, path.design.layout
        self.family = path.spec.method.family
        self.fit_terms = cache(self.fit_terms)

    def get_columns(self, terms):
        return np.flatnonzero(np.isin(self.layout.term_indices, list(terms)))

    def fit_terms(self, terms):
        return solve_glm(self.sample, self.family, self.get_columns(terms))

    def is_hierarchical(self, terms):
        return all(set(self.layout.parents.get(term, ())) <= terms for term in terms)

    def list_best(self, nbest, sizes=range(99), forced=()):
        """The sizes and deviances of the expected table."""
        count, by_size = len(self.layout.terms), {}
        for size in range(min(count, max(sizes)) + 1):
            for terms in map(frozenset, combinations(range(count), size)):
                width = len(self.get_columns(terms))
                is_allowed = width in sizes and self.is_hierarchical(terms) and terms >= set(forced)
                if is_allowed and self.fit_terms(terms).rank == width:
                    by_size.setdefault(width, []).append(self.fit_terms(terms).deviance)
        return [(size, v) for size in sorted(by_size) for v in sorted(by_size[size])[:nbest]]

    def compute_score(self, terms, criterion):
        fit, family = self.fit_terms(terms), self.family
        df = fit.coefs.slopes.size
        arrays = np.array([fit.deviance]), np.array([df]), np.array([fit.rank])
        return compute_deviance_criteria(self.sample, family, *arrays, True)[criterion][0]

    def list_steps(self, direction, criterion):
        everything = frozenset(range(len(self.layout.terms)))
        path = [everything if direction == "backward" else frozenset()]
        while True:
            last = path[-1]
            movable = {"forward": everything - last, "backward": last, "both": everything}[
                direction
            ]
            options = [last] if direction == "both" else []
            options += filter(self.is_hierarchical, (last ^ {term} for term in sorted(movable)))
            best = min(options, key=lambda t: self.compute_score(t, criterion), default=last)
            if best == last:
                names = [{self.layout.terms[term] for term in terms} for terms in path]
                return names[::-1] if direction == "backward" else names
            path.append(best)


def assert_table_equals(path, expected):
    models = path.candidates.plan.models
    assert models.sizes.tolist() == [size for size, _ in expected]
    np.testing.assert_allclose(models.losses, [value for _, value in expected], 1e-8, 1e-6)
    if not path.design.family.parameters:
        np.testing.assert_allclose(path.table["deviance"], models.losses, 1e-7, 1e-6)


@pytest.mark.parametrize(("response", "design"), list_cases(DESIGNS))
def test_best_subsets_equal_enumeration(response, design, seed=0):
    (left, family), data = RESPONSES[response], simulate(seed)
    formula = f"{left} ~ {DESIGNS[design]}"
    path = lf.best_subsets(formula, data, family=family, nbest=2)
    oracle = Oracle(path)
    assert path.optimal
    assert_table_equals(path, oracle.list_best(2))
    assert_table_equals(lf.best_subsets(formula, data, family=family), oracle.list_best(1))
    options = {"force_in": "b", "min_size": 2, "max_size": 3}
    expected = oracle.list_best(1, (2, 3), [oracle.layout.terms.index("b")])
    assert_table_equals(lf.best_subsets(formula, data, family=family, **options), expected)


@pytest.mark.parametrize(
    ("response", "design"), list_cases(["plain", "hierarchy", "separated", "collinear"])
)
def test_stepwise_equals_fitting_every_move(response, design, seed=1):
    (left, family), data, oracle = RESPONSES[response], simulate(seed), None
    for direction, criterion in [("forward", "aicc"), ("backward", "bic"), ("both", "aic")]:
        options = {"family": family, "direction": direction, "criterion": criterion}
        path = lf.stepwise(f"{left} ~ {DESIGNS[design]}", data, **options)
        oracle = oracle or Oracle(path)
        assert [*map(set, path.table["terms"])] == oracle.list_steps(direction, criterion)


@pytest.mark.parametrize(
    "response", [k for k, (_, name) in RESPONSES.items() if FAMILIES[name].is_self_concordant]
)
def test_move_bounds_are_below_the_refitted_deviance_and_near_it(response, seed=2):
    left, family = RESPONSES[response]
    path = lf.stepwise(
        f"{left} ~ a + b + c + d + e + g", simulate(seed, 1500), family=family, max_size=0
    )
    problem = SubsetProblem(path.design.sample, path.candidates.plan.structure)
    fitter, columns = SubmodelFitter(problem, path.design.family), np.arange(problem.p)
    full, ratios = fitter.fit_models(columns[None], [None]), []
    deletions = bound_deletions(fitter, full)
    for term in np.unique(problem.terms.term_indices):
        is_moved = problem.terms.term_indices == term
        reduced = fitter.fit_models(columns[None, ~is_moved], [None])
        lower = deletions.bounds[0, is_moved.argmax()]
        assert lower <= reduced.deviances[0]
        assert bound_additions(fitter, reduced, columns[is_moved]).bounds[0, 0] <= full.deviances[0]
        ratios.append((lower - full.deviances[0]) / (reduced.deviances[0] - full.deviances[0]))
    assert max(ratios) > 0.85


@pytest.mark.parametrize("response", ["binomial", "poisson", "gamma"])
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_and_offsets_equal_enumeration(response, intercept, seed=3):
    (left, family), data = RESPONSES[response], simulate(seed)
    options = {"weights": data.weight * 1e4, "offset": data.f, "intercept": intercept}
    formula = f"{left} ~ a + b + c + d + g"
    path = lf.best_subsets(formula, data, family=family, **options)
    oracle = Oracle(path)
    assert_table_equals(path, oracle.list_best(1))
    steps = lf.stepwise(formula, data, family=family, direction="both", **options)
    assert [*map(set, steps.table["terms"])] == oracle.list_steps("both", "aic")


def test_constant_counts_with_an_offset_are_searched():
    data = simulate(0).assign(count=3)
    path = lf.stepwise("count ~ a + b", data, family="poisson", offset=data.a)
    assert path.select(size=1).coef["a"] == pytest.approx(-1)


def test_more_columns_than_rows_equal_enumeration(seed=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12, 14))
    y = rng.gamma(5, np.exp(X[:, 3] - X[:, 9]))
    path = lf.best_subsets(X, y, family="gamma", max_size=2, nbest=3)
    assert_table_equals(path, Oracle(path).list_best(3, range(3)))
    assert lf.stepwise(X, y, family="gamma").table["size"].tolist() == list(range(12))


def test_large_sparse_matrix_gives_the_dense_result(monkeypatch):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(300, 7)) * (rng.random((300, 7)) < 0.2)
    y = rng.poisson(np.exp(X[:, 0] - X[:, 4] / 2))
    expected = [search(X, y, family="poisson").coefs for search in (lf.best_subsets, lf.stepwise)]
    monkeypatch.setattr(fitter_module, "_MAX_CACHED_ENTRIES", 0)
    monkeypatch.setattr(fitter_module, "BATCH_ENTRIES", 500)
    for search, coefs in zip((lf.best_subsets, lf.stepwise), expected, strict=True):
        actual = search(sparse.csr_array(X), y, family="poisson").coefs
        np.testing.assert_allclose(actual, coefs, atol=1e-7)


def test_seeded_search_equals_unseeded_and_ignores_threads_and_column_order(monkeypatch):
    rng = np.random.default_rng(6)
    X = pd.DataFrame(rng.normal(size=(600, 18))).add_prefix("x")
    y = rng.binomial(1, special.expit(X.x1 - X.x7 / 2))
    one, two = (lf.best_subsets(X, y, family="binomial", n_jobs=count) for count in (1, 2))
    pd.testing.assert_frame_equal(one.coefs, two.coefs, check_exact=True)
    monkeypatch.setattr(branch_and_bound, "_MAX_UNSEEDED_TERMS", 18)
    reordered = lf.best_subsets(X.iloc[:, ::-1], y, family="binomial")
    np.testing.assert_allclose(reordered.coefs[one.coefs.columns], one.coefs, atol=1e-7)


def test_backward_search_fits_few_of_the_moves(monkeypatch):
    rng, counts, fit_models = np.random.default_rng(7), [], SubmodelFitter.fit_models
    X = rng.normal(size=(2000, 20))
    y = rng.binomial(1, special.expit(X[:, :4] @ [0.2, 0.4, 0.6, 0.8]))

    def count_fits(self, models, *arguments):
        counts.append(len(models))
        return fit_models(self, models, *arguments)

    monkeypatch.setattr(SubmodelFitter, "fit_models", count_fits)
    lf.stepwise(X, y, family="binomial", direction="backward")
    assert 21 <= sum(counts) < 40  # of 211 models


def test_time_limit_gives_valid_bounds():
    rng = np.random.default_rng(8)
    X = rng.normal(size=(200, 11))
    y = rng.poisson(np.exp(X.sum(axis=1) / 6))
    exact = lf.best_subsets(X, y, family="poisson").table
    cut = lf.best_subsets(X, y, family="poisson", time_limit=1e-9)
    assert not cut.optimal
    assert "a deviance below its bound" in cut.notes[0]
    assert (cut.table["bound"] <= exact["deviance"] + 1e-8).all()
    assert (exact["deviance"] <= cut.table["deviance"] + 1e-8).all()


def test_complete_separation_is_marked_and_ends_the_search():
    X = np.random.default_rng(9).normal(size=(80, 24))
    y = X[:, 2] + X[:, 5] > 0
    for search in (lf.best_subsets, lf.stepwise):
        path = search(X, y, family="binomial")
        assert path.table["separated"].tolist() == (path.table["size"] >= 2).tolist()
        assert path.select("bic").columns.tolist() == [2, 5]
        assert any(note.startswith("Separation") for note in path.notes)
    assert "ends at size 2, where the fit is perfect" in path.notes[0]


def test_stepwise_skips_dependent_columns():
    formula, data = f"binary ~ {DESIGNS['dependent']}", simulate(0)
    for direction in ("forward", "backward"):
        path = lf.stepwise(formula, data, family="binomial", direction=direction)
        full = lf.fit_glm(formula, data, family="binomial").criteria["deviance"]
        assert path.table["size"].iloc[-1] == 5
        assert path.table["deviance"].iloc[-1] == pytest.approx(full)
        assert path.aliased == ["total", "c"]


@pytest.mark.parametrize("search", [lf.best_subsets, lf.stepwise])
def test_cross_validation_repeats_the_search_in_each_fold(search):
    data, labels = simulate(0), np.arange(120) % 3
    formula, errors = "count ~ a + b + c + d", 0
    for fold in range(3):
        path = search(formula, data[labels != fold], family="poisson")
        errors += path.validation_error(data[labels == fold]) / 3
    path = search(formula, data, family="poisson", cv=labels)
    np.testing.assert_allclose(path.table["cv_error"], errors)


@pytest.mark.parametrize("response", RESPONSES)
def test_selected_model_equals_fit_glm_and_survives_saving(response, tmp_path):
    (left, family), data = RESPONSES[response], simulate(0)
    fit = lf.best_subsets(f"{left} ~ a + b + c + g", data, family=family).select("aic")
    expected = lf.fit_glm(f"{left} ~ {' + '.join(fit.selected)}", data, family=family)
    assert fit.criteria["aic"] == pytest.approx(expected.criteria["aic"], rel=1e-9)
    fit.save(tmp_path / "model.json")
    loaded = lf.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(data), expected.predict(data), rtol=1e-5)


def test_squared_error_criterion_and_hopeless_search_are_refused():
    with pytest.raises(lf.InputError, match="squared error only"):
        lf.stepwise(BIRTHWT, read("birthwt"), family="binomial", criterion="cp")
    X = np.random.default_rng(0).normal(size=(200, 80))
    with pytest.raises(lf.InputError, match="too large to finish"):
        lf.best_subsets(X, X[:, 0] > 0, family="binomial")


def test_separated_search_with_too_many_smaller_models_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(lf.InputError, match="too large to finish"):
        lf.best_subsets(rng.normal(size=(90, 60)), rng.random(90) < 0.5, family="binomial")


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_search_names_the_columns_that_strata_absorb(ties):
    formula, data = "Surv(time, event) ~ a + b + c + g + strata(g)", simulate(0)
    path = lf.best_subsets(formula, data, family="cox", ties=ties)
    full = lf.fit_glm(formula, data, family="cox", ties=ties)
    assert_table_equals(path, Oracle(path).list_best(1))
    assert path.table["aic"].iloc[-1] == pytest.approx(full.criteria["aic"])
    assert path.aliased == full.aliased
    assert "cancel from the partial likelihood" in path.notes[-1]


def test_negative_binomial_size_rule_selects_the_most_likely_model():
    path = lf.best_subsets(
        f"overdispersed ~ {DESIGNS['plain']}", simulate(0), family="negative_binomial", nbest=20
    )
    for size, aic in path.table.groupby("size")["aic"]:
        assert aic.is_monotonic_increasing
        assert path.select(size=size).index == aic.index[0]


@pytest.mark.parametrize("response", ["binomial", "cox", "multinomial"])
def test_bootstrap_without_reselection_equals_that_of_fit_glm(response):
    (left, family), data = RESPONSES[response], simulate(0)
    fit = lf.stepwise(f"{left} ~ a + b + c", data, family=family).select(size=3)
    expected = lf.fit_glm(f"{left} ~ a + b + c", data, family=family).bootstrap(5).coefs
    np.testing.assert_allclose(fit.bootstrap(5, reselect=False).coefs, expected, 1e-6)


def test_forward_search_adds_a_nearly_collinear_column_if_it_is_best():
    formula = f"duration ~ {DESIGNS['collinear']}"
    path = lf.stepwise(formula, simulate(3297, 300), family="gamma")
    assert path.table["terms"][4] == ("a", "near", "b", "skewed")
    assert [*map(set, path.table["terms"])] == Oracle(path).list_steps("forward", "aic")
