"""The report's content, its script, and how a browser reads it."""

import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from support import TESTS, as_table, close, plain_loop, read, regression

import leanfit as lf
from leanfit.cli import main
from leanfit.cli.fitting import METHODS
from leanfit.plots.layout import SinglePassLayout
from leanfit.reports import page, report_for
from leanfit.reports.page import Section, render_page

NAMES = ["<b>x</b>", "$a_$", "</code><i>'&amp;"]
ALL = {
    "least squares", "best subsets", "ridge", "lasso", "elastic net", "adaptive lasso", "PCR",
    "PLS", "MCP", "model averaging", "intercept only",
}  # fmt: skip


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def data():
    X, y = regression(n=50, p=4)
    table = pd.DataFrame(X, columns=[*NAMES, "plain"]).assign(y=y - X[:, 3] / 2, twice=2 * X[:, 3])
    table.loc[[3, 7], "y"] = np.nan
    return table


@pytest.fixture(scope="module")
def report(output_directory, data):
    data.to_csv(output_directory / "odd.csv", index=False)
    return lf.report(
        "y ~ .", output_directory / "odd.csv", output_directory / "out.html", cv=3, seed=5
    )


def make_fold_labels(n):
    """Fold labels, which leave only three inner folds to tune on."""
    return np.arange(n) % 4


def extract_text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def run_script(html, **given):
    """The variables that the page's Python leaves."""
    exec(unescape(re.search(r"<code>(.*)</code>", html, re.S)[1]), given)
    return given


def assert_reproduced(report, **given):
    variables = run_script(report.html, **given)
    close(variables["comparison"].table, report.comparison.table)
    close(variables["fit"].coef, report.fit.coef)


def test_report_states_rows_read_rows_dropped_and_aliased_columns(report, output_directory):
    text = extract_text(report.html)
    assert "50 rows were read from odd.csv. 48 rows used, 2 dropped" in text
    assert "Missing: y (2)." in text
    assert "twice (from plain)" in text
    assert (output_directory / "out.html").read_text("utf-8") == report.html


def test_report_recommends_simplest_method_within_one_se(report):
    table = report.table
    assert set(table.index) == ALL
    assert table["error"].is_monotonic_increasing
    near = table[table["error"] <= table["error"].iloc[0] + table["se"].iloc[0]]
    assert report.recommended in near.index
    assert np.count_nonzero(report.fit.coef.iloc[1:]) == near["size"].min()
    assert f"Recommended: {report.recommended}" in extract_text(report.html)
    assert "It ties with" in extract_text(report.html)


def test_report_tables_match_results(report):
    text = extract_text(report.html)
    for name, row in report.table.iterrows():
        assert f"{name} {row['error']:.4g} {row['se']:.4g}" in text
    others = report.table.index.drop([report.recommended, "intercept only"])
    coefs = report.comparison.coefs[[report.recommended, *others]]
    assert " ".join([NAMES[0], *(f"{value:.4g}" for value in coefs.loc[NAMES[0]])]) in text
    assert report.inference.method != "naive"
    for name, row in report.inference.table.iterrows():
        assert " ".join([name, *(f"{value:.4g}" for value in row)]) in text


def test_report_script_reproduces_results(report, capsys):
    assert_reproduced(report)
    assert str(report.inference) in capsys.readouterr().out


def test_report_has_no_external_links(report):
    links = re.findall(r'(?:src|href)="([^"]*)"', report.html)
    assert all(link.startswith(("#section-", "data:image/png;base64,iVBOR")) for link in links)
    assert report.html.count("<img") >= 7


def test_report_in_browser_loads_images_and_escapes_names(report, output_directory):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    # The page runs no script of its own, so a parent frame inspects it.
    (output_directory / "frame.html").write_text(
        """<iframe src="out.html" width="1000"></iframe><script>onload = () => {
        const page = frames[0].document, root = page.documentElement;
        document.body.textContent = [
            [...page.images].filter(image => image.naturalWidth > 500).length,
            page.querySelectorAll("b, i, script").length, root.scrollWidth - root.clientWidth,
            page.body.innerText].join(" ") }</script>"""
    )
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [browser, *flags.split(), *["--no-sandbox"] * as_root]
    command += [
        f"--user-data-dir={output_directory / 'profile'}",
        (output_directory / "frame.html").as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    images, injected, overflow, text = extract_text(done.stdout).split(" ", 3)
    assert (int(images), injected, overflow) == (report.html.count("<img"), "0", "0")
    assert all(name in text for name in NAMES)


def test_report_with_fold_labels_tunes_on_grouped_inner_folds():
    data = as_table(*regression(n=40, p=2)).assign(site=np.arange(40) % 4)
    report = lf.report("y ~ .", data, cv="site")
    inner = lf.folds(3, groups="site")
    _, error = plain_loop(
        lambda rows: lf.best_subsets("y ~ .", rows, cv=inner).select("cv"), data, data["site"]
    )
    close(report.table.loc["best subsets", "error"], error)
    assert "site" not in report.comparison.coefs.index
    assert_reproduced(report, data=data)


def test_report_on_wide_data_excludes_least_squares():
    X, y = regression(n=24, p=30)
    report = lf.report(X, y, cv=make_fold_labels(24))
    excluded = {"least squares", "best subsets", "model averaging"}
    assert set(report.table.index) == ALL - excluded | {"stepwise"}
    assert "Left out: least squares. It needs more rows than columns" in extract_text(report.html)
    assert "(VIF) are undefined" in extract_text(report.html)
    assert_reproduced(report, X=X, y=y, cv=make_fold_labels(24))


def test_report_on_binary_response_uses_binomial_family():
    report = lf.report("lfp ~ k5 + lwg", read("mroz")[::6], cv=make_fold_labels(126))
    assert report.fit.family == "binomial"
    assert set(report.left_out) == {"PCR", "PLS"}
    assert "logistic regression" in report.table.index
    assert "is binary, so the report uses the binomial family" in extract_text(report.html)
    for loss, name in (("auc", "lasso"), ("brier", "logistic regression")):
        fit = report.comparison.models[name]
        error = lf.cross_validate(fit, cv=make_fold_labels(126), loss=loss).error
        close(report.table.loc[name, loss], 1 - error if loss == "auc" else error)


def test_report_on_labels_uses_multinomial_family(rng):
    x = rng.standard_normal(90)
    labels = np.array(NAMES)[np.digitize(x + rng.standard_normal(90) * 0.8, [-0.5, 0.5])]
    data = pd.DataFrame({"x": x, "y": labels})
    report = lf.report("y ~ x", data, cv=np.arange(90) % 3)
    assert report.fit.family == "multinomial"
    assert report.fit.selected == ["x"]
    assert report.table.loc["intercept only", "auc"] == 0.5
    assert "<b>" not in report.html
    assert_reproduced(report, data=data, cv=np.arange(90) % 3)


def test_report_on_two_responses_ranks_penalized_methods():
    data, cv = read("ericksen"), np.arange(66) % 3
    report = lf.report("cbind(undercount, crime) ~ poverty + minority", data, cv=cv)
    assert {"lasso", "ridge", "least squares"} <= set(report.table.index)
    assert report.checks["is_flagged"].notna().all()
    assert_reproduced(report, data=data, cv=cv)


def test_report_on_survival_response_scores_concordance_and_checks_hazards():
    lung, cv = lf.datasets.load("lung"), np.arange(228) % 3
    report = lf.report("Surv(time, status) ~ sex + age", lung, cv=cv, ties="breslow")
    fit = report.comparison.models["Cox regression"]
    expected = 1 - lf.cross_validate(fit, cv=cv, loss="concordance").error
    close(report.table.loc["Cox regression", "concordance"], expected)
    assert "Proportional hazards" in report.checks.index
    assert "Breslow's method" in report.methods_paragraph
    assert_reproduced(report, data=lung, cv=cv)


def test_report_on_raw_table_imputes_and_excludes_identifiers():
    data = as_table(*regression(p=2)).assign(name=[f"n{i}" for i in range(60)], ID=range(60))
    data.loc[::4, "x1"] = np.nan
    report = lf.report("y ~ .", data, cv=np.arange(60) % 3)
    text = extract_text(report.html)
    assert "imputed in 15 of the 60 rows" in text
    assert "Column 'name' is excluded" in text
    assert "In 15 rows we imputed" in report.methods_paragraph
    expected = lf.cross_validate("y ~ x0 + x1", data, cv=np.arange(60) % 3, impute=True)
    close(report.table.loc["least squares", "error"], expected.error)
    assert_reproduced(report, data=data, cv=np.arange(60) % 3)


def test_report_passes_offset_loss_and_adaptive_lasso_settings():
    data, cv = as_table(*regression(p=2)).assign(base=np.arange(60) / 60), np.arange(60) % 3
    settings = {"offset": "base", "loss": "mae", "init": "lasso", "gamma": 2}
    report = lf.report("y ~ .", data, cv=cv, **settings)
    expected = lf.adaptive_lasso("y ~ .", data, cv=cv, **settings).select("cv")
    close(report.comparison.models["adaptive lasso"].coef, expected.coef)
    assert "weights from the lasso fit, γ = 2" in report.methods_paragraph
    baseline = lf.cross_validate(lf.ols("y ~ 1", data, offset="base"), cv=cv, loss="mae")
    close(report.table.loc["intercept only", "error"], baseline.error)
    assert_reproduced(report, data=data, cv=cv)


def test_report_ends_with_methods_paragraph_and_script(report):
    assert re.findall("<h2>(.*)</h2>", report.html)[-2:] == ["Methods", "Python"]
    assert report.methods_paragraph in extract_text(report.html)
    assert all(name in report.methods_paragraph for name in report.table.index)
    assert "48 of 50 rows" in report.methods_paragraph


def test_report_command_with_one_predictor_recommends_least_squares(tmp_path, capsys):
    out = tmp_path / "out.html"
    main(
        ["report", "@prestige", "prestige ~ income", "-o", str(out), "--cv", "2", "--repeats", "2"]
    )
    assert "Recommended: least squares, with 1 of 1 column." in capsys.readouterr().out
    html = out.read_text("utf-8")
    for name, error in run_script(html)["comparison"].table["error"].items():
        assert f"{name} {error:.4g}" in extract_text(html)


def test_report_warns_on_noise_and_selects_only_true_column_of_exact_fit(rng):
    X = rng.standard_normal((30, 2))
    report = lf.report(X, rng.standard_normal(30), cv=make_fold_labels(30))
    assert "No method beats the mean" in str(report)
    assert (report.recommended, report.fit.selected) == ("intercept only", [])
    assert lf.report(X, 2 * X[:, 0], cv=np.arange(30) % 3).fit.selected == ["x0"]


@pytest.mark.parametrize("method", [spec.name for spec in METHODS])
def test_model_report_script_reproduces_fit(method, tmp_path):
    out = tmp_path / "out.html"
    options = {"ols": [], "loess": ["--span", "0.5,0.9"], "subsets": ["--infer"]}
    command = [method, "@prestige", "prestige ~ income + education", "--report", str(out)]
    main(command + options.get(method, ["--cv", "3"]))
    html = out.read_text("utf-8")
    fit, text = run_script(html)["fit"], extract_text(html)
    assert fit.describe().title in text
    assert ("Intervals" in text) == (method == "subsets")
    if method == "loess":
        assert f"span {fit.span}" in text
    else:
        assert f"education {fit.coef['education']:.4g}" in text


def test_model_report_warns_when_split_selects_other_terms():
    fit = lf.stepwise("octane ~ .", TESTS / "fixtures" / "gasoline.csv", max_size=4).select(size=4)
    inference = fit.infer("split")
    assert inference.selected != fit.selected
    assert "chose other terms" in report_for(fit, inference=inference)


def test_format_number_keeps_four_significant_digits():
    values = [118370.4, 0.0123456, -np.inf, np.nan, 7]
    assert list(map(page.format_number, values)) == ["118,370", "0.01235", "-∞", "", "7"]


def test_invalid_report_arguments_raise_input_error(data, tmp_path):
    with pytest.raises(lf.InputError, match="does not exist"):
        lf.report("y ~ .", data, tmp_path / "absent" / "out.html")
    with pytest.raises(lf.InputError, match="no predictors"):
        lf.report("y ~ 1", data)
    with pytest.raises(lf.InputError, match="Fit or a smoother"):
        report_for(data)


def test_options_are_set_as_code_and_names_stay_text():
    html = render_page("Title", [Section("Notes", ["Pass `cluster=` for `a=<b>` and `x y`."])])
    assert "Pass <kbd>cluster=</kbd> for <kbd>a=&lt;b&gt;</kbd> and `x y`." in html


@pytest.mark.parametrize(("kind", "panels"), [("cv", False), ("coef", False), ("coef", True)])
def test_single_pass_layout_keeps_every_label_inside_the_figure(kind, panels):
    figure = Figure(layout=SinglePassLayout())
    path = lf.lasso("Salary ~ .", lf.datasets.load("hitters"), cv=3, n_lam=20)
    path.plot(kind, ax=figure, **({"panels": True, "most": 5} if panels else {}))
    FigureCanvasAgg(figure).draw()
    boxes = [ax.get_tightbbox() for ax in figure.axes]
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
