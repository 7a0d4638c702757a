"""`Fit.infer` as a user sees it."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, stats

import leanfit as lf

HITTERS = lf.datasets.load("hitters")
ERICKSEN = lf.datasets.load("ericksen")
FORMULA = "undercount ~ ."
HEADINGS = ["estimate", "p_value", "lower", "upper"]


def simulate(n=80, p=8, seed=0, signal=(1.0, -0.7, 0.5)):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    return X, X[:, : len(signal)] @ signal + rng.standard_normal(n)


X, Y = simulate()
WIDE_X, WIDE_Y = simulate(60, 150, signal=(3, -3, 2))
DEFAULTS = [
    ("exact", lambda: lf.ols(X, Y)),
    ("exact", lambda: lf.lasso(X, Y).select(lam=0.1)),
    ("exact", lambda: lf.ridge(X, Y, cv=5).select("cv")),
    ("exact", lambda: lf.pcr(X, Y, cv=5).select(components=3)),
    ("posi", lambda: lf.lasso(X, Y, cv=5).select(lam=0.1)),
    ("posi", lambda: lf.lasso(X, Y, lam=[0.3, 0.1], cv=5).select(index=1)),
    ("posi", lambda: lf.stepwise(X, Y, cv=5).select(size=3)),
    ("posi", lambda: lf.best_subsets(X, Y, cv=5).select(index=3)),
    ("posi", lambda: lf.ridge(X, Y, lower=0).select("gcv")),
    ("exact", lambda: lf.lasso(X, Y, lam=[0.3, 0.1]).select(index=1)),
    ("exact", lambda: lf.elastic_net(X, Y, alpha=[0.3, 0.6]).select(lam=0.2, alpha=0.6)),
    ("exact", lambda: lf.ridge(X, Y).select(lam=1)),
    ("exact", lambda: lf.stepwise("Salary ~ .", HITTERS).select(size=3)),
    ("exact", lambda: lf.best_subsets("Salary ~ .", HITTERS, nbest=3).select("bic")),
    ("exact", lambda: lf.lasso(WIDE_X, WIDE_Y).select(lam=0.6)),
    ("exact", lambda: lf.lasso(sparse.csr_array(WIDE_X), WIDE_Y).select(lam=0.6)),
    ("posi", lambda: lf.lasso(X, Y, cv=5).select("1se")),
    ("posi", lambda: lf.lasso(X, Y).select("bic")),
    ("posi", lambda: lf.lasso(X, Y).select(index=20)),
    ("posi", lambda: lf.lasso(X, Y).select(size=2)),
    ("posi", lambda: lf.lasso(X, Y).select(validation=simulate(seed=1))),
    ("posi", lambda: lf.lasso(X, Y, upper=0.5).select(lam=0.1)),
    ("posi", lambda: lf.adaptive_lasso(X, Y).select(lam=0.1)),
    ("posi", lambda: lf.stepwise(X, Y).select("aic")),
    ("posi", lambda: lf.stepwise(X, Y, direction="backward").select(size=3)),
    ("posi", lambda: lf.best_subsets(X, Y, cv=5).select("cv")),
    ("posi", lambda: lf.best_subsets(X, Y, nbest=2).select(index=4)),
    ("full", lambda: lf.best_subsets(*simulate(150, 26)).select("bic")),
    ("exact", lambda: lf.pls(X, Y).select(components=2)),
    ("debiased", lambda: lf.lasso(WIDE_X, WIDE_Y, cv=5).select("1se")),
    ("debiased", lambda: lf.lasso(WIDE_X, WIDE_Y > 0, family="binomial").select(lam=0.1)),
    ("full", lambda: lf.lasso(X, Y > 0, family="binomial").select(lam=0.1)),
    ("full", lambda: lf.fit_glm(X, np.exp(Y), family="gamma")),
    ("full", lambda: lf.lasso("Salary ~ .", HITTERS, cv=5).select("1se")),
]


@pytest.mark.parametrize(("method", "make"), DEFAULTS)
def test_default_method_depends_on_selection_and_shape(method, make):
    fit = make()
    result = fit.infer()
    assert result.method == method and result.reason in " ".join(str(result).split())
    assert list(result.table) == HEADINGS and result.table.index.equals(result.naive.index)
    assert result.table.index.tolist() == fit.coef.index[1 + fit.columns].tolist()
    assert result.target == ("full" if method in ("full", "debiased") else "submodel")
    assert "Target:" in str(result) and "robust to unequal variances" in str(result)
    assert np.isfinite(result.table).all(axis=None) and len(result.table)
    assert (result.table.lower < result.table.upper).all()
    excludes_zero = result.table.lower * result.table.upper > 0
    assert excludes_zero.equals(result.table.p_value < 0.05)
    assert pickle.loads(pickle.dumps(result)).table.equals(result.table)
    if method != "exact":
        for name in ("exact", "carve"):
            with pytest.raises(lf.InputError, match=f"not valid.*{method}"):
                fit.infer(name)


def test_splitting_is_least_squares_on_the_other_rows():
    result = (
        lf.stepwise("Salary ~ .", HITTERS)
        .select("bic")
        .infer("split", seed=3, covariance="classical")
    )
    rest, first = HITTERS.iloc[result.held_out], HITTERS.drop(HITTERS.index[result.held_out])
    assert result.selected == lf.stepwise("Salary ~ .", first).select("bic").selected
    expected = lf.ols("Salary ~ " + " + ".join(result.selected), rest).table[HEADINGS]
    pd.testing.assert_frame_equal(result.table, expected.loc[result.table.index])
    assert len(rest) in (131, 132)


@pytest.mark.parametrize("method", ["split", "carve"])
def test_split_with_given_sigma_covers_despite_omitted_signal(method):
    mean, covers = X[:, :3] @ [1.5, -1.5, 1.5], []
    for seed in range(200):
        y = mean + np.random.default_rng([2, seed]).standard_normal(len(X))
        fit = lf.stepwise(X, y, max_size=1).select(size=1)
        table = fit.infer(method, level=0.9, sigma=1, fraction=0.8, seed=seed).table
        target = np.polyfit(X[:, int(table.index[0][1:])], mean, 1)[0]
        covers.append(table.lower.iloc[0] < target < table.upper.iloc[0])
    assert np.mean(covers) > 0.9 - 3 * np.sqrt(0.9 * 0.1 / 200)


def test_splitting_keeps_groups_together():
    groups = np.arange(len(Y)) % 16
    fit = lf.lasso(X, Y, cv=lf.folds(4, groups=groups)).select("cv")
    assert set(np.bincount(groups[fit.infer("split").held_out])) == {0, 5}


def test_splitting_a_poisson_model_allows_for_overdispersion():
    rng = np.random.default_rng(0)
    treated = np.arange(400) % 2
    counts = rng.poisson(np.exp(1 + 0.5 * treated) * rng.exponential(size=400))
    fit = lf.lasso(treated[:, None], counts, family="poisson").select(lam=0.01)
    result = fit.infer("split", covariance="HC0")
    arms = [counts[result.held_out][treated[result.held_out] == arm] for arm in (0, 1)]
    se = np.sqrt(sum(arm.var() / len(arm) / arm.mean() ** 2 for arm in arms))
    estimate, _, lower, upper = result.table.iloc[0]
    assert estimate == pytest.approx(np.log(arms[1].mean() / arms[0].mean()))
    assert stats.norm.isf(0.025) < (upper - lower) / 2 / se < stats.t.isf(0.025, 100)


def test_undetermined_coefficients_have_infinite_limits():
    too_many = lf.ridge(WIDE_X, WIDE_Y).select(lam=1).infer("split")
    separated = lf.lasso(X, X[:, 0] > 0, family="binomial").select(lam=0.1).infer()
    for result, cause in ((too_many, "too few"), (separated, "separating")):
        assert (result.table.p_value == 1).all() and np.isinf(result.table.upper).all()
        assert cause in str(result)


def test_separated_column_leaves_other_intervals_finite():
    rare = np.arange(400) % 20 == 0
    x, y = simulate(400, 1, signal=(1,))
    fit = lf.lasso(np.column_stack([x, rare]), (y > 0) | rare, family="binomial").select(lam=0.005)
    result = fit.infer("split")
    rows = result.held_out[~rare[result.held_out]]
    alone = lf.lasso(x[rows], y[rows] > 0, family="binomial").select(lam=0)
    assert result.table.estimate["x0"] == pytest.approx(alone.coef["x0"], rel=1e-5)
    assert np.isfinite(result.table.upper).tolist() == [True, False]


def test_contrasts_with_a_level_that_was_not_held_out_are_undetermined():
    frame = pd.DataFrame({"x": X[:, 0], "y": Y, "g": np.resize(["b", "c"], len(Y))})
    held_out = lf.ols("y ~ x", frame).infer("split").held_out
    frame.loc[np.setdiff1d(frame.index, held_out)[:3], "g"] = "a"
    table = lf.ols("y ~ x + g", frame).infer("split").table
    assert np.isfinite(table.upper).to_dict() == {"x": True, "g[T.b]": False, "g[T.c]": False}


def test_coverage_is_nominal_where_naive_intervals_fail():
    """A small version of benchmarks/conditional_coverage.py. With no signal, every target is 0."""
    calls = {name: {"method": name} for name in ("naive", "exact", "carve")}
    calls |= {"split": {"method": "split", "fraction": 0.8}, "signs": {"condition": "signs"}}
    calls |= {"posi": {"method": "posi", "draws": 100}}
    tables = {name: [] for name in calls}
    for seed in range(200):
        y = np.random.default_rng([1, seed]).standard_normal(len(X))
        fit = lf.stepwise(X, y).select(size=3)
        for name, options in calls.items():
            tables[name].append(fit.infer(level=0.9, seed=seed, **options).table)
    pooled = {name: pd.concat(parts) for name, parts in tables.items()}
    covers = {name: (table.lower * table.upper < 0).mean() for name, table in pooled.items()}
    length = {name: (table.upper - table.lower).median() for name, table in pooled.items()}
    assert covers.pop("naive") < 0.8 and covers.pop("posi") > 0.9
    for name, share in covers.items():
        assert abs(share - 0.9) < 3 * np.sqrt(0.9 * 0.1 / 600), name
        assert stats.kstest(pooled[name].p_value, "uniform").pvalue > 0.005, name
    assert length["carve"] < length["split"] and length["exact"] < length["signs"]


@pytest.mark.parametrize("method", ["exact", "carve", "split", "posi", "full", "debiased", "naive"])
def test_table_is_invariant_to_units_weight_scale_and_threads(method):
    weights, units = np.linspace(0.5, 3, len(Y)), np.logspace(-8, 8, 8)
    plain = lf.lasso(X, Y, weights=weights).select(lam=0.1).infer(method, n_jobs=1).table
    fit = lf.lasso((X + 1e3) * units, 1e6 + 1e3 * Y, weights=7 * weights).select(lam=100)
    scaled = fit.infer(method, n_jobs=2).table
    scaled[["estimate", "lower", "upper"]] *= units[[int(x[1:]) for x in scaled.index], None] / 1e3
    pd.testing.assert_frame_equal(scaled, plain, rtol=1e-6)


@pytest.mark.parametrize("method", ["exact", "posi"])
def test_weights_are_inverse_variances(method):
    weights = np.linspace(0.5, 3, len(Y))
    root, frame = np.sqrt(weights)[:, None], pd.DataFrame(X).add_prefix("x").assign(y=Y)
    weighted = lf.stepwise("y ~ . - 1", frame, weights=weights).select(size=3).infer(method)
    whitened = lf.stepwise("y ~ . - 1", frame * root).select(size=3).infer(method)
    pd.testing.assert_frame_equal(weighted.table, whitened.table, rtol=1e-6)


@pytest.mark.parametrize(
    "method", [None, "exact", "carve", "split", "posi", "full", "debiased", "naive"]
)
def test_empty_selection_gives_empty_table(method):
    for y in (Y, np.ones(len(Y))):
        result = lf.lasso(X, y).select(lam=50).infer(method)
        assert result.table.shape == (0, 4) and "No column" in str(result)


def test_dependent_columns_are_named_and_the_rest_inferred():
    result = lf.elastic_net(np.column_stack([X, X[:, 0]]), Y).select(lam=0.1).infer()
    assert result.method == "exact" and "others): x8" in str(result)
    assert np.isfinite(result.table.drop("x8")).all(axis=None)


def test_tied_selection_gives_infinite_limits_and_a_note():
    design = linalg.hadamard(16)[:, 1:5]
    y = design @ [2, 2, 0.5, 0] + linalg.hadamard(16)[:, 9]
    result = lf.stepwise(design, y).select(size=1).infer()
    assert result.table.iloc[0].tolist() == pytest.approx([2, 1, -np.inf, np.inf])
    assert "A tie" in str(result)


def test_posi_constant_respects_max_size_and_reports_bounds():
    every, small = (
        lf.best_subsets(FORMULA, ERICKSEN, max_size=max_size).select("bic").infer("posi")
        for max_size in (None, 2)
    )
    assert small.constant < every.constant < min(every.scheffe, every.bonferroni)
    many = lf.stepwise(*simulate(p=40)).select("bic").infer("posi")
    assert "upper bound" in str(many) and many.constant < many.scheffe


def test_sigma_comes_from_the_call_then_the_path_then_the_data():
    fit = lf.stepwise(X, Y, sigma=2).select(size=2)
    assert (fit.infer(sigma=3).sigma, fit.infer().sigma) == (3, 2)
    assert lf.stepwise(X, Y).select(size=2).infer().sigma == pytest.approx(lf.ols(X, Y).sigma)
    wide = lf.stepwise(WIDE_X, WIDE_Y).select(size=2).infer()
    assert wide.sigma == pytest.approx(lf.ols(WIDE_X[:, :3], WIDE_Y).sigma)
    assert "post-lasso" in str(wide)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"level": 95}, "level"),
        ({"sigma": 0}, "sigma"),
        ({"covariance": "HC4"}, "covariance"),
        ({"covariance": "CR3"}, "cluster="),
        ({"method": "split", "fraction": 1}, "fraction"),
        ({"method": "posi", "condition": "signs"}, "`condition=` is for"),
        ({"condition": "sign"}, "Did you mean 'signs'"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, words):
    with pytest.raises(lf.InputError, match=words):
        lf.lasso(X, Y).select(lam=0.1).infer(**arguments)


def test_classical_covariance_gives_the_ordinary_table_of_a_fixed_model():
    fit = lf.ols(FORMULA, ERICKSEN)
    expected = fit.table[HEADINGS][1:]
    declared = lf.ols(FORMULA, ERICKSEN, covariance="classical")
    for result in (fit.infer(covariance="classical"), fit.infer("naive"), declared.infer()):
        pd.testing.assert_frame_equal(result.table, expected, rtol=1e-8)
    assert fit.infer(sigma=1).covariance == "classical"


def test_default_for_two_groups_uses_their_own_variances_and_few_df():
    is_rare = np.arange(len(Y)) < 5
    row = lf.ols(is_rare[:, None], Y).infer(covariance="HC2").table.iloc[0]
    variances = np.array([Y[rows].var(ddof=1) / rows.sum() for rows in (is_rare, ~is_rare)])
    df = (1 / 5 + 1 / 75) ** 2 / (1 / 5**2 / 4 + 1 / 75**2 / 74)
    assert row.upper - row.estimate == pytest.approx(
        stats.t.isf(0.025, df) * variances.sum() ** 0.5
    )


@pytest.mark.parametrize("method", [lf.ridge, lf.pcr, lf.pls])
def test_method_that_selects_no_columns_gets_least_squares_intervals(method):
    fit = method(X, Y, cv=5).select("cv")
    pd.testing.assert_frame_equal(fit.infer().table, lf.ols(X, Y).infer().table)
    wide = method(WIDE_X, WIDE_Y, cv=5).select("cv").infer()
    assert wide.method == "debiased" and len(wide.table) == 150 and not wide.is_simultaneous


def test_full_method_reports_the_full_model_with_a_max_t_constant():
    fit, full = lf.lasso("Salary ~ .", HITTERS).select("bic"), lf.ols("Salary ~ .", HITTERS)
    result = fit.infer(sigma=full.sigma, draws=4000)
    expected = full.table.loc[result.table.index]
    np.testing.assert_allclose(result.table.estimate, expected.estimate)
    np.testing.assert_allclose(
        result.table.upper, expected.estimate + result.constant * expected.se
    )
    se = full.table.se[1:]
    correlation = full.vcov.iloc[1:, 1:] / np.outer(se, se)
    draws = np.random.default_rng(0).multivariate_normal(0 * se, correlation, 100_000)
    assert result.constant == pytest.approx(np.quantile(np.abs(draws).max(axis=1), 0.95), abs=0.02)
    assert result.constant < stats.norm.isf(0.025 / 19) - 0.04


def test_full_method_without_residual_df_names_the_alternative():
    with pytest.raises(lf.InputError, match="'debiased'"):
        lf.lasso(WIDE_X, WIDE_Y).select(lam=0.6).infer("full")


def test_debiased_estimates_are_close_to_least_squares_on_tall_data():
    matrix, y = simulate(3000, 10)
    table = lf.lasso(matrix, y).select(lam=0.3).infer("debiased").table
    expected = lf.ols(matrix, y).table.loc[table.index]
    assert len(table) and ((table.estimate - expected.estimate).abs() < 0.5 * expected.se).all()


def test_debiased_estimate_adjusts_for_a_correlated_unselected_column():
    rng = np.random.default_rng(3)
    matrix = rng.standard_normal((120, 200))
    matrix[:, 1] = matrix[:, 0] + 0.3 * matrix[:, 1]
    y = 2 * matrix[:, 0] + rng.standard_normal(120)
    table = lf.stepwise(matrix, y, max_size=1).select(size=1).infer("debiased").table
    assert table.estimate["x0"] == pytest.approx(lf.ols(matrix[:, :2], y).coef["x0"])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_wide_debiased_table_is_invariant_to_units_and_sparse_storage(family):
    scaled_y = WIDE_Y / 5
    y = {"gaussian": scaled_y, "binomial": scaled_y > 0}.get(family, np.ceil(np.exp(scaled_y)))
    units = np.logspace(-6, 6, 150)
    expected, scaled, from_sparse = (
        lf.lasso(matrix, y, family=family, lam=0.1).select().infer("debiased").table
        for matrix in (WIDE_X, (WIDE_X + 100) * units, sparse.csr_array(WIDE_X))
    )
    scaled[["estimate", "lower", "upper"]] *= units[[int(x[1:]) for x in scaled.index], None]
    for actual in (scaled, from_sparse):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("method", ["exact", "posi", "full", "debiased", "naive"])
def test_frequency_weights_equal_repeated_rows(method):
    counts = 1 + np.arange(len(Y)) % 3
    weighted = lf.lasso(X, Y, weights=counts, weight_type="frequency").select(lam=0.1)
    repeated = lf.lasso(X.repeat(counts, axis=0), Y.repeat(counts)).select(lam=0.1)
    pd.testing.assert_frame_equal(weighted.infer(method).table, repeated.infer(method).table)


@pytest.mark.parametrize("method", ["exact", "posi", "full"])
@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"covariance": "classical"}])
def test_dask_inference_equals_in_memory_inference(method, options):
    frame = pd.DataFrame(simulate(78)[0]).add_prefix("x").assign(y=Y[:78], g=np.arange(78) % 13)
    frame["y"] += frame.x0
    tables = [
        lf.lasso("y ~ . - g", data, lam=0.1, **options).select().infer(method).table
        for data in (frame, dd.from_pandas(frame, 2))
    ]
    pd.testing.assert_frame_equal(*tables)


def test_split_keeps_clusters_whole_and_holds_out_the_latest_rows():
    labels = np.arange(len(Y)) % 16
    clustered = lf.lasso(X, Y, cluster=labels).select(lam=0.1).infer("split")
    assert set(np.bincount(labels[clustered.held_out])) == {0, 5} and clustered.covariance == "CR3"
    ordered = lf.lasso(X, Y, time_order=labels).select(lam=0.1).infer("split")
    assert set(labels[ordered.held_out]) == set(range(8, 16)) and ordered.covariance == "HAC"


def test_inference_after_imputation_states_its_assumption():
    frame = ERICKSEN.assign(crime=ERICKSEN.crime.mask(np.arange(len(ERICKSEN)) % 6 == 0))
    fit = lf.lasso(FORMULA, frame, impute=True).select("bic")
    (note,) = fit.encoding.inference_notes
    assert note in fit.infer().notes
