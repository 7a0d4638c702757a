"""Each covariance against its definition, written with dense matrices or with refits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, stats

import leanfit as lf
from leanfit.inference.covariance import ESTIMATORS
from leanfit.inference.linearization import linearize
from leanfit.inference.units import LoadedObservations, Units

FORMULA = "y ~ a + b + c"


def make_frame(n=90, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((n, 3)) ** 3, columns=list("abc"))
    frame["school"] = rng.choice(9, n, p=np.arange(1, 10) ** 2 / 285)
    frame["w"], frame["repeats"] = rng.uniform(0.3, 3, n), rng.integers(1, 4, n)
    frame["y"] = frame.a + rng.standard_normal(9)[frame.school] + frame.b * rng.standard_normal(n)
    frame["day"] = rng.permutation(n) // 2
    return frame


FRAME = make_frame()


def get_options(covariance):
    dependence = {"CR": {"cluster": "school"}, "HA": {"time_order": "day"}}
    return {"covariance": covariance} | dependence.get(covariance[:2], {})


def build_model_matrix(frame):
    return np.column_stack([np.ones(len(frame)), frame[list("abc")]])


def test_cr3_is_the_jackknife_over_clusters():
    fit = lf.ols(FORMULA, FRAME, weights="w", cluster="school")
    labels = FRAME.school.unique()
    changes = np.array(
        [lf.ols(FORMULA, FRAME[FRAME.school != g], weights="w").coef - fit.coef for g in labels]
    )
    count = len(labels)
    np.testing.assert_allclose(fit.vcov, (count - 1) / count * changes.T @ changes)
    np.testing.assert_allclose(fit.table.p_value, 2 * stats.t.sf(fit.table.t.abs(), count - 1))
    assert fit.covariance == "CR3" and f"{count} clusters" in str(fit)


def test_hac_is_newey_west_on_block_deleted_residuals():
    fit = lf.ols(FORMULA, FRAME, time_order="day")
    X, day, residuals = build_model_matrix(FRAME), FRAME.day.to_numpy(), np.empty(len(FRAME))
    for block in range(5):  # 45 periods give the bandwidth 9
        rows = day // 9 == block
        residuals[rows] = FRAME.y[rows] - lf.ols(FORMULA, FRAME[~rows]).predict(FRAME[rows])
    kernel = np.maximum(1 - np.abs(day[:, None] - day) / 9, 0)
    scores = np.linalg.pinv(X) * residuals
    np.testing.assert_allclose(fit.vcov, scores @ kernel @ scores.T)


@pytest.mark.parametrize("covariance", ESTIMATORS)
def test_frequency_weights_equal_repeated_rows(covariance):
    options = get_options(covariance)
    weighted = lf.ols(FORMULA, FRAME, weights="repeats", weight_type="frequency", **options)
    repeated = lf.ols(FORMULA, FRAME.loc[FRAME.index.repeat(FRAME.repeats)], **options)
    pd.testing.assert_frame_equal(weighted.table, repeated.table)
    assert weighted.f_p_value == pytest.approx(repeated.f_p_value)


@pytest.mark.parametrize("covariance", ESTIMATORS)
def test_table_is_invariant_to_weight_scale_and_zero_weight_rows(covariance):
    options, is_kept = get_options(covariance), FRAME.school != 8
    actual = lf.ols(FORMULA, FRAME, weights=1e6 * FRAME.w * is_kept, **options)
    expected = lf.ols(FORMULA, FRAME[is_kept], weights="w", **options)
    pd.testing.assert_frame_equal(actual.table, expected.table)


@pytest.mark.parametrize("covariance", ["HC2", "HC3"])
def test_row_of_leverage_one_leaves_other_errors_unchanged(covariance):
    frame = FRAME.assign(single=1.0 * (FRAME.index == 0))
    fit = lf.ols(FORMULA + " + single", frame, covariance=covariance)
    expected = lf.ols(FORMULA, frame[1:], covariance=covariance).table.se
    pd.testing.assert_series_equal(fit.table.se.drop("single"), expected)
    assert fit.sigma < fit.table.se["single"] < 2 * fit.sigma


def test_cr3_with_cluster_dummies_equals_the_within_estimator():
    within = FRAME - FRAME.groupby("school").transform("mean").assign(school=0)
    actual = lf.ols(FORMULA + " + factor(school)", FRAME, cluster="school").table
    expected = lf.ols(FORMULA + " - 1", within, cluster="school").table
    pd.testing.assert_frame_equal(actual.loc[expected.index], expected)
    assert np.isfinite(actual.se).all()


@pytest.mark.parametrize("covariance", ["classical", "HC3", "CR1"])
def test_f_statistic_is_wald_under_the_table_covariance(covariance):
    fit = lf.ols(FORMULA, FRAME, **get_options(covariance))
    slopes = fit.coef[1:]
    assert fit.f_statistic == pytest.approx(
        slopes @ np.linalg.solve(fit.vcov.iloc[1:, 1:], slopes) / 3
    )
    assert covariance in str(fit)


def test_f_test_is_undefined_with_fewer_clusters_than_slopes():
    fit = lf.ols(FORMULA, FRAME, cluster=FRAME.index % 2)
    assert np.isnan(fit.f_statistic) and "no F test" in str(fit)


@pytest.mark.parametrize(("covariance", "power"), [("HC2", 0.5), ("HC3", 1), ("CR3", 1)])
def test_small_sample_df_matches_bell_mccaffrey_definition(covariance, power):
    fit = lf.ols(FORMULA, FRAME, weights="w", **get_options(covariance))
    linearization = linearize(fit.design, fit.coefficients)
    model = linearization.make_model(linearization.whitener.coefficient_map.T)
    X = build_model_matrix(FRAME) * np.sqrt(FRAME.w.to_numpy())[:, None]
    influence, annihilator = np.linalg.pinv(X).T, np.eye(len(X)) - X @ np.linalg.pinv(X)
    labels = FRAME.school.to_numpy() if covariance == "CR3" else np.arange(len(X))
    parts = []
    for label in np.unique(labels):
        rows = labels == label
        correction = linalg.fractional_matrix_power(annihilator[np.ix_(rows, rows)], -power)
        parts.append(annihilator[:, rows] @ correction @ influence[rows])
    eigenvalues = np.linalg.svd(np.transpose(parts), compute_uv=False) ** 2
    expected = eigenvalues.sum(axis=1) ** 2 / (eigenvalues**2).sum(axis=1)
    np.testing.assert_allclose(ESTIMATORS[covariance].compute_small_sample_df(model), expected)


def test_poisson_sandwich_matches_score_formula_and_accepts_bare_scores():
    X, counts = FRAME[list("abc")].clip(-2, 2), np.round(np.abs(FRAME.y))
    fit = lf.lasso(X, counts, family="poisson", lam=0).select()
    matrix, mean = build_model_matrix(X), np.asarray(fit.predict(X))
    scores = matrix * (counts.to_numpy() - mean)[:, None]
    influence = scores @ np.linalg.inv(matrix.T * mean @ matrix)
    linearization = linearize(fit.design, fit.coefficients)
    model = linearization.make_model(linearization.whitener.coefficient_map.T)
    np.testing.assert_allclose(ESTIMATORS["HC0"].estimate(model).matrix, influence.T @ influence)

    n = len(X)
    units = Units(np.empty((n, 1, 0)), np.ones((n, 1)), influence[:, None], np.ones(n))
    bare = model.with_observations(LoadedObservations(units, np.arange(n)), model.gram)
    for name, factor in (("HC3", 1), ("CR3", (n - 1) / n)):
        actual = ESTIMATORS[name].estimate(bare).matrix
        np.testing.assert_allclose(actual, factor * influence.T @ influence)


def test_sparse_matrix_gives_the_dense_table():
    X = FRAME[list("abc")].to_numpy()
    tables = [
        lf.ols(matrix, FRAME.y, covariance="HC3").table for matrix in (X, sparse.csr_array(X))
    ]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("covariance", ["HC1", "HC3", "CR1", "CR3"])
def test_dask_table_equals_in_memory_table(covariance):
    frame = FRAME.assign(school="s" + FRAME.school.astype(str))
    tables = [
        lf.ols(FORMULA, data, weights="w", **get_options(covariance)).table
        for data in (frame, dd.from_pandas(frame, 3))
    ]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": "CR3"}, "cluster="),
        ({"covariance": "HAC"}, "time_order="),
        ({"cluster": np.zeros(90)}, "at least 2 clusters"),
        ({"time_order": np.arange(90) % 3}, "at least 4 periods"),
    ],
)
def test_unusable_dependence_raises_input_error(options, message):
    with pytest.raises(lf.InputError, match=message):
        _ = lf.ols(FORMULA, FRAME, **options).table
