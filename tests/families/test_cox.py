import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import close
from survival_oracles import compute_concordance, compute_loss_and_gradient, simulate_survival

import leanfit as lf

FORMULA = "Surv(stop, event) ~ x0 + x1 + x2"
STRATIFIED = f"{FORMULA} + strata(site)"
TIMES = [0, 2, 5.5, 1e4]


@pytest.fixture
def data():
    return simulate_survival(90, 3, stratum_count=3)


def fit_cox(formula, data, **options):
    return lf.fit_glm(formula, data, family="cox", **options)


def test_every_form_of_the_response_gives_the_same_fit(data):
    X, time, event = data[["x0", "x1", "x2"]], data["stop"], data["event"]
    expected = fit_cox(FORMULA, data).table
    structured = np.array(list(zip(event, time, strict=True)), [("event", bool), ("time", float)])
    arrays = np.column_stack([time, event + 1]), np.column_stack([0 * time, time, event])
    for y in (structured, data[["stop", "event"]], *arrays):
        close(fit_cox(X, y).table, expected)
    close(fit_cox(sparse.csr_array(X), structured).table, expected)
    for response in ("Surv(stop, event + 1)", "Surv(event=event == 1, time=stop)"):
        close(fit_cox(f"{response} ~ x0 + x1 + x2", data).table, expected)


def test_status_coding_is_learnt_from_the_training_rows(data, tmp_path):
    data["status"], censored = data["event"] + 1, ~data["event"]
    fit_cox("Surv(stop, status) ~ x0", data).save(tmp_path / "model.json")
    metrics = lf.load(tmp_path / "model.json").compute_metrics(data[censored])
    assert metrics["deviance"] == 0 and np.isnan(metrics["concordance"])


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_fit_ignores_row_order_shifts_early_censoring_and_the_weights_scale(data, ties):
    early = data.head(5).assign(stop=0.5, event=False, x0=1e3)
    changed = pd.concat([data, early]).sample(frac=1, random_state=0)
    changed = changed.assign(x1=changed["x1"] + 1e6, w=changed["w"] * 1e3)
    fit, other = (
        fit_cox(STRATIFIED, d, ties=ties, weights="w", covariance="HC0") for d in (data, changed)
    )
    close(other.coef, fit.coef)
    close(other.vcov, fit.vcov)
    new = data.assign(x1=data["x1"] + 1e6)
    close(other.predict_survival(new, TIMES), fit.predict_survival(data, TIMES))
    assert np.isfinite(other.predict(new)).all()
    close(
        fit_cox(STRATIFIED, data, ties=ties, weights=data["w"] * 1e3).criteria["aic"],
        fit_cox(STRATIFIED, data, ties=ties, weights="w").criteria["aic"],
    )


def test_splitting_follow_up_into_intervals_changes_nothing(data):
    data["id"], halves = range(len(data)), data["stop"] / 2
    split = pd.concat([data.assign(stop=halves, event=False), data.assign(start=halves)])
    formula, options = (
        STRATIFIED.replace("Surv(", "Surv(start, "),
        {"cluster": "id", "covariance": "CR1"},
    )
    fit, other = (fit_cox(formula, d, **options) for d in (data, split))
    close(other.table, fit.table)
    close(
        [other.criteria[name] for name in ("aic", "bic")],
        [fit.criteria[name] for name in ("aic", "bic")],
    )


@pytest.mark.parametrize("covariance", ["classical", "HC0", "HC3"])
def test_frequency_weights_equal_repeated_rows(data, covariance):
    counts = (2 * data["w"]).astype(int)
    fit = fit_cox(STRATIFIED, data, weights=counts, weight_type="frequency", covariance=covariance)
    repeated = fit_cox(STRATIFIED, data.loc[data.index.repeat(counts)], covariance=covariance)
    close(fit.table, repeated.table)
    close(fit.criteria["bic"], repeated.criteria["bic"])
    close(fit.predict_survival(data, TIMES), repeated.predict_survival(data, TIMES))
    close(fit.check_proportional_hazards(), repeated.check_proportional_hazards())


def test_cr3_approximates_the_jackknife_over_clusters():
    data = simulate_survival(240, 3).assign(id=np.arange(240) % 12)
    fit = fit_cox(FORMULA, data, cluster="id")
    changes = np.array([fit_cox(FORMULA, data[data["id"] != g]).coef - fit.coef for g in range(12)])
    close(fit.table["se"], np.sqrt(11 / 12 * (changes[:, 1:] ** 2).sum(axis=0)), 0.05)


@pytest.mark.parametrize(
    ("response", "change", "message"),
    [
        ("stop, event", {"stop": -1}, "cannot be negative, but is -1 in row 7"),
        ("start, stop, event", {"start": 3, "stop": 3}, "they are 3 and 3 in row 7"),
        ("stop, event", {"event": 5}, "status is 5 in row 7"),
        ("stop, event", {"event": 2}, "must be coded as 0/1, 1/2"),
        ("stop, 0 * event", {}, "no event"),
        ("stop, ifelse(event, 'dead', 'alive')", {}, "name the event"),
    ],
)
def test_invalid_response_is_named(data, response, change, message):
    data["event"] = data["event"].astype(int)
    data.loc[7, list(change)] = list(change.values())
    with pytest.raises(lf.InputError, match=message):
        fit_cox(f"Surv({response}) ~ x0", data)


def test_mismatch_of_family_and_response_names_the_remedy(data):
    for formula in (FORMULA, "stop ~ x0 + strata(site)"):
        with pytest.raises(lf.InputError, match="family='cox'"):
            lf.lasso(formula, data)
    with pytest.raises(lf.InputError, match=r"Surv\(time, event\)"):
        fit_cox("stop ~ x0", data)
    with pytest.raises(lf.InputError, match="`ties=` applies"):
        lf.fit_glm("stop ~ x0", data, ties="breslow")
    with pytest.raises(lf.InputError, match="family='cox'"):
        lf.ols("stop ~ x0", data).predict_survival(data, 1)


def test_monotone_likelihood_is_named_and_leaves_other_coefficients_valid(data):
    data["immune"] = (~data["event"] & (data.index % 2 == 0)).astype(int)
    with pytest.warns(UserWarning, match="monotone.*immune"):
        fit = fit_cox(f"{FORMULA} + immune", data)
    assert fit.separated == ["immune"]
    close(fit.table.iloc[:3], fit_cox(FORMULA, data[data["immune"] == 0]).table, 1e-6)


@pytest.mark.parametrize("n", [20, 100, 300, 500, 800])
def test_column_that_orders_the_times_is_named(n):
    with pytest.warns(UserWarning, match="monotone by stop"):
        fit_cox("Surv(stop, event) ~ x0 + stop", simulate_survival(n, has_ties=False))


def test_column_constant_within_strata_is_aliased(data):
    fit = fit_cox(f"{STRATIFIED} + site", data)
    assert fit.aliased == ["site"]
    close(fit.table.iloc[:3], fit_cox(STRATIFIED, data).table)


def test_model_without_columns_predicts_the_nelson_aalen_curve(data):
    fit, stop = fit_cox("Surv(stop, event) ~ 1", data, ties="breslow"), data["stop"]
    hazards = [
        sum(1 / (stop >= t).sum() for t in stop[data["event"] & (stop <= end)]) for end in TIMES
    ]
    close(fit.predict_survival(data.head(1), TIMES), np.exp(-np.array([hazards])))
    assert "Events" in str(fit)


def test_new_or_missing_stratum_affects_only_survival_curves(data):
    fit, new = fit_cox(STRATIFIED, data), data.head(3).assign(site=[0, np.nan, 9])
    close(fit.predict(new), fit.predict(data.head(3).drop(columns="site")))
    with pytest.raises(lf.InputError, match="'9' in row 2"):
        fit.predict_survival(new, 2)
    assert np.isnan(fit.predict_survival(new, 2, unseen="nan")[:, 0]).tolist() == [
        False,
        True,
        True,
    ]
    assert fit_cox(STRATIFIED, data.assign(site=data["site"].shift()), impute=True).n_dropped == 1


@pytest.mark.parametrize("event_count", [2, 90])
def test_cv_error_is_the_full_less_the_training_deviance(data, event_count):
    data["event"] &= data["event"].cumsum() <= event_count
    data.loc[0, "site"], labels = 7, np.arange(90) % 5  # a stratum that one training set lacks
    path, total = lf.lasso(STRATIFIED, data, family="cox", lam=[0.02], cv=labels), 0

    def compute_deviance(rows, fit):
        weights = np.ones(len(rows))
        saturated = np.where(rows["event"], 1e3 * -rows["stop"].rank(method="dense"), -1e7)
        etas = fit.predict(rows, kind="link"), saturated
        return 2 * np.subtract(*(compute_loss_and_gradient(rows, eta, weights)[0] for eta in etas))

    for fold in range(5):
        train = data[labels != fold]
        fit = lf.lasso(STRATIFIED, train, family="cox", lam=0.02).select(lam=0.02)
        total += compute_deviance(data, fit) - compute_deviance(train, fit)
    close(path.table["cv_error"], [total / 90], 1e-6)
    close(lf.cross_validate(path.select(lam=0.02), cv=labels).error, total / 90, 1e-6)


@pytest.mark.parametrize("loss", ["deviance", "concordance"])
@pytest.mark.parametrize("event_count", [1, 3])
def test_cv_works_with_fewer_events_than_folds(data, loss, event_count):
    data["event"] = data["stop"].rank(method="first") <= event_count
    path = lf.lasso(FORMULA, data, family="cox", cv=10, loss=loss, n_lam=8)
    assert np.isfinite(path.table[["cv_error", "cv_se"]]).all(axis=None)


def test_held_out_concordance_pools_the_pairs_within_folds(data):
    labels = np.arange(90) % 4
    result = lf.cross_validate(fit_cox(FORMULA, data), cv=labels, loss="concordance")
    expected = compute_concordance(data.assign(site=labels), result.predictions, np.ones(90))
    close(1 - result.error, expected)
    close(fit_cox(FORMULA, data, cv=labels, loss="concordance").criteria["cv_error"], result.error)
    with pytest.raises(lf.InputError, match="concordance is undefined"):
        fit_cox(FORMULA, data, cv=90, loss="concordance")


def test_default_folds_balance_the_events(data):
    design = fit_cox(FORMULA, data).design
    (repeat,) = design.draw_repeats(lf.folds(10))
    assert np.ptp(np.bincount(repeat.fold_indices, data["event"])) <= 1


def test_compare_prefers_the_true_model_and_refuses_other_risk_sets(data):
    data["bin"] = data["x2"].round()
    models = {
        "true": fit_cox("Surv(stop, event) ~ ns(x0, 2) + x1", data),
        "noise": fit_cox("Surv(stop, event) ~ factor(bin)", data, ties="breslow"),
    }
    assert lf.compare(models, cv=5, loss="concordance").best == "true"
    with pytest.raises(lf.InputError, match="loss='concordance'"):
        lf.compare(models, cv=5)
    models["noise"] = fit_cox(STRATIFIED, data)
    with pytest.raises(lf.InputError, match="strata"):
        lf.compare(models, cv=5)


def test_bootstrap_sd_is_near_the_standard_error():
    fit = fit_cox(FORMULA, simulate_survival(300, 3))
    close(fit.bootstrap(100).coefs.std()[1:], fit.table["se"], 0.25)


def test_infer_by_splitting_equals_the_fit_to_the_held_out_rows():
    data = simulate_survival(160, 3)
    fit = lf.lasso(FORMULA, data, family="cox", lam=0.1).select(lam=0.1)
    result = fit.infer("split", covariance="classical")
    formula = "Surv(stop, event) ~ " + " + ".join(result.table.index)
    close(result.table, fit_cox(formula, data.iloc[result.held_out]).table[result.table.columns])


def test_debiased_estimate_adjusts_for_a_confounder_among_many_columns():
    data = simulate_survival(250, 300, has_ties=False)
    data["x2"] = 0.9 * data["x0"] + 0.4 * data["x2"]
    X, y = data.iloc[:, :300], data[["stop", "event"]]
    fit = lf.lasso(X, y, family="cox", lam=0.15, penalty_factor={"x2": 0}).select(lam=0.15)
    result = fit.infer()
    table, truth = (
        result.table,
        pd.Series({"x0": 0.8, "x1": -0.5}).reindex(result.table.index, fill_value=0),
    )
    assert result.method == "debiased" and table.loc["x1", "upper"] < 0
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()


def test_saved_model_predicts_the_same_without_rows(data, tmp_path):
    data["x1"] += 1e6
    fit = lf.lasso(STRATIFIED, data, family="cox", ties="breslow", offset="shift", lam=0.01).select(
        lam=0.01
    )
    fit.save(path := tmp_path / "model.json")
    loaded = lf.load(path)
    close(loaded.predict_survival(data, TIMES), fit.predict_survival(data, TIMES))
    close(loaded.predict(data), fit.predict(data))
    close(loaded.compute_metrics(data)["deviance"], fit.criteria["deviance"] / 90)
    hazards = json.loads(Path(path).read_text())["survival"]["hazards"]
    assert hazards["0"]["times"] == sorted(set(data.query("site == 0 and event")["stop"]))


@pytest.mark.parametrize("loss", ["deviance", "concordance"])
def test_holdout_has_a_standard_error_of_the_right_size(loss):
    options = {"cv": lf.holdout(0.5, stratify=False), "loss": loss}
    fits = [fit_cox(FORMULA, simulate_survival(200, 3, seed), **options) for seed in range(30)]
    errors, ses = np.transpose([[fit.criteria["cv_error"], fit.criteria["cv_se"]] for fit in fits])
    assert 0.6 < ses.mean() / errors.std() < 1.5
    result = lf.cross_validate(fits[0], **options)
    close([result.error, result.se], [errors[0], ses[0]])


def test_estimate_effect_keeps_the_confounder():
    data = simulate_survival(200, 60, has_ties=False)
    data["x2"] = 0.8 * data["x0"] + 0.6 * data["x2"]
    effect = lf.estimate_effect(
        data.iloc[:, :60], data[["stop", "event"]], treatment="x2", family="cox"
    )
    assert effect.naive["lower"].item() > 0 and "x0" in effect.controls
    assert effect.table["lower"].item() < 0 < effect.table["upper"].item()
