"""The content of regression tables, and its escaping in each format."""

import csv
import io
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import docx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import TESTS, read, regression

import leanfit as lf
from leanfit.cli import main

PRESTIGE, HITTERS, MROZ = read("prestige"), read("hitters").dropna(), read("mroz")
NAMES = ["R&D %_#1", "<b>x</b>|$a_$", "=1+1", "[k]*{\\x}~^--", "λ≥2"]
HEADING, CAPTION = "@A&B_50%", "+<i>50% & more_</i>"


@pytest.fixture(scope="module")
def ols():
    return lf.ols("prestige ~ education + income", PRESTIGE)


@pytest.fixture(scope="module")
def stepwise():
    return lf.stepwise("Salary ~ .", HITTERS).select(size=2)


@pytest.fixture(scope="module")
def special_table():
    X, y = regression(p=5)
    fit = lf.ols(pd.DataFrame(X, columns=NAMES), y)
    return lf.make_table({HEADING: fit}, caption=CAPTION, labels={"y": "-y_1"})


def get_cells(table, name, column=0):
    return table.to_frame().iloc[:, column][name].tolist()


def test_ols_cells_match_r(ols):
    # summary(lm(prestige ~ education + income, Prestige)); the intercept's p-value is 0.036.
    table = lf.make_table({"A": ols})
    assert get_cells(table, "Intercept") == ["-6.848*", "(3.219)"]
    assert get_cells(table, "education") == ["4.137***", "(0.349)"]
    assert get_cells(table, "income") == ["0.00136***", "(0.00022)"]
    assert [get_cells(table, name) for name in ("n", "R²", "Adjusted R²")] == [
        ["102"], ["0.798"], ["0.794"],
    ]  # fmt: skip
    assert "A: Standard errors: classical" in str(table)


def test_statistic_stars_and_digits_change_cells(ols):
    table = lf.make_table(ols, statistic="interval", stars=False, digits=1)
    assert get_cells(table, "education") == ["4.1", "[3.4, 4.8]"]
    assert table.notes[0] == "95% confidence intervals are in brackets."
    assert get_cells(lf.make_table(ols, statistic="p_value"), "Intercept")[1] == "(p = 0.036)"


@pytest.mark.parametrize("scale", [1e-12, 1e-5, 1e13])
def test_estimates_keep_significant_digits_at_any_scale(scale):
    fit = lf.ols("prestige ~ education", PRESTIGE.assign(prestige=PRESTIGE["prestige"] * scale))
    estimate, se = get_cells(lf.make_table(fit, stars=False), "education")
    expected = fit.table.loc["education", ["estimate", "se"]]
    np.testing.assert_allclose([float(estimate), float(se.strip("()"))], expected, 0.02)


def test_variables_select_and_order_terms_and_labels_rename_them(ols):
    large = lf.ols("prestige ~ type + education", PRESTIGE)
    table = lf.make_table([ols, large], variables=["education", "type"], labels={"education": "E"})
    frame = table.to_frame()
    assert list(frame.xs("estimate", level=1).index) == ["E", "type[T.prof]", "type[T.wc]"]
    assert list(frame) == ["(1)", "(2)"]
    assert get_cells(table, "type[T.wc]") == ["", ""]
    assert frame.loc["n"].to_numpy().tolist() == [["102", "98"]]


def test_aliased_coefficient_is_not_estimable():
    fit = lf.ols("prestige ~ education + I(2 * education)", PRESTIGE)
    assert get_cells(lf.make_table(fit), fit.aliased[0]) == ["n.e."]


def test_selected_models_get_no_ordinary_stars(stepwise, tmp_path):
    stepwise.save(tmp_path / "model.json")
    tuning = lf.tune("prestige ~ poly(income, k)", PRESTIGE, grid={"k": [1, 2]}, cv=3)
    models = [
        stepwise, stepwise.infer("naive"), stepwise.infer(), lf.load(tmp_path / "model.json"),
        lf.ridge("Salary ~ Hits", HITTERS, lam=1).select(), tuning.fit, tuning.fit.infer("naive"),
    ]  # fmt: skip
    table = lf.make_table(models)
    assert "*" not in str(table)
    assert get_cells(table, "CRBI") == [f"{stepwise.coef['CRBI']:.3f}", ""]
    assert "(1), (4): Stepwise, chosen by size = 2." in str(table)
    assert "ignore the selection" in table.notes[2]


def test_inference_shows_adjusted_intervals_and_daggers(stepwise):
    inference = stepwise.infer(level=0.9)
    table, row = lf.make_table({"A": inference}), inference.table.loc["CRBI"]
    daggers = "†" * sum(row["p_value"] < limit for limit in (0.05, 0.01, 0.001))
    assert daggers
    assert get_cells(table, "CRBI") == [
        f"{row['estimate']:.3f}{daggers}", f"[{row['lower']:.3f}, {row['upper']:.3f}]",
    ]  # fmt: skip
    assert get_cells(table, "n") == ["263"]
    assert table.notes[0].startswith("90% confidence intervals")
    assert f"by the {inference.method} method" in table.notes[1]


def test_inference_without_selection_gets_stars_and_no_selection_note(ols):
    table = lf.make_table(ols.infer())
    assert get_cells(table, "education")[0] == "4.137***"
    assert "selection" not in str(table)


def test_averaged_model_shows_estimates_alone():
    average = lf.average_models("prestige ~ education + women", PRESTIGE)
    assert get_cells(lf.make_table(average), "education") == [f"{average.coef['education']:.3f}"]


def test_note_names_cluster_covariance():
    fit = lf.ols("Salary ~ Hits", HITTERS, cluster="Years")
    table = lf.make_table(fit)
    assert "CR3" in table.notes[1]
    assert get_cells(table, "Hits")[1] == f"({fit.table['se']['Hits']:.3f})"


def test_glm_shows_odds_ratio_of_two_by_two_table():
    counts = pd.crosstab(MROZ["wc"], MROZ["lfp"]).to_numpy()
    log_ratio = np.log(counts[0, 0] * counts[1, 1] / counts[0, 1] / counts[1, 0])
    se = np.sqrt((1 / counts).sum())
    lower, upper = np.exp(stats.norm.interval(0.95, log_ratio, se))
    fit = lf.fit_glm("lfp ~ wc", MROZ, family="binomial")
    table = lf.make_table(fit, stars=False)
    expected = [f"{np.exp(log_ratio):.3f}", f"[{lower:.3f}, {upper:.3f}]"]
    assert get_cells(table, "wc[T.yes]") == expected
    limits = np.exp(fit.table.loc["Intercept", ["lower", "upper"]])
    assert get_cells(table, "Intercept")[1] == "[{:.3f}, {:.3f}]".format(*limits)
    assert get_cells(table, "Scale") + get_cells(table, "Response") == ["odds ratio", "lfp = yes"]
    table = lf.make_table(fit, stars=False, ratios=False)
    assert get_cells(table, "wc[T.yes]") == [f"{log_ratio:.3f}", f"({se:.3f})"]


def test_separated_coefficient_is_not_estimable():
    data = {"x": [1.0, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}
    with pytest.warns(UserWarning, match="Separation"):
        fit = lf.fit_glm("y ~ x", data, family="binomial")
    assert get_cells(lf.make_table(fit), "x") == ["n.e."]


def test_loaded_model_gives_same_table_as_fit(ols, stepwise, tmp_path):
    for fit in (ols, stepwise, lf.fit_glm("k5 ~ age", MROZ, family="poisson")):
        fit.save(tmp_path / "model.json")
        assert str(lf.make_table(lf.load(tmp_path / "model.json"))) == str(lf.make_table(fit))


def test_format_1_model_shows_rate_ratios():
    model = lf.load(TESTS / "fixtures" / "models" / "poisson.json")
    table = lf.make_table(model)
    assert get_cells(table, "Intercept") == [f"{np.exp(model.coef['Intercept']):.3f}"]
    assert get_cells(table, "Scale") == ["rate ratio"]


def test_model_with_several_outputs_gets_one_column_each(stepwise, tmp_path):
    stepwise.save(tmp_path / "model.json")
    coef = pd.DataFrame({"b": [1.0, 2.0], "a": [3.0, 0.0]}, ["Intercept", "Hits"])
    frame = lf.make_table({"M": replace(lf.load(tmp_path / "model.json"), coef=coef)}).to_frame()
    assert frame.loc["Hits", "estimate"].to_dict() == {"M: b": "2.000", "M: a": ""}


def test_empty_model_renders_in_every_format(tmp_path):
    fit = lf.lasso(*regression(), lam=100, intercept=False).select()
    table = lf.make_table(fit)
    assert list(table.to_frame().index.get_level_values(0)[:2]) == ["Response", "n"]
    for suffix in ("tex", "html", "md", "csv", "txt", "docx"):
        table.save(tmp_path / f"table.{suffix}")
        assert (tmp_path / f"table.{suffix}").stat().st_size


def test_html_parses_back_to_names(special_table):
    source = special_table.to_html().replace("<br>", "<br/>").replace("&nbsp;", "")
    root = ElementTree.fromstring(source)
    assert {HEADING, *NAMES} <= {cell.text for cell in root.iter("th")}
    assert root.find(".//caption").text == CAPTION
    assert not {"b", "i"} & {element.tag for element in root.iter()}


def test_markdown_escapes_names(special_table):
    text = special_table.to_markdown()
    assert r"| &lt;b\>x&lt;/b\>\|\$a\_\$ " in text
    assert r"| \[k\]\*{\\x}\~\^-- " in text
    rows = [line.replace(r"\|", "") for line in text.splitlines() if line.startswith("|")]
    assert {row.count("|") for row in rows} == {3}


def test_csv_has_no_formula(special_table):
    cells = [cell for row in csv.reader(io.StringIO(special_table.to_csv())) for cell in row]
    assert {"'=1+1", f"'{HEADING}", f"'{CAPTION}", "'-y_1", NAMES[0]} <= set(cells)
    for cell in cells:
        assert not cell.startswith(("=", "+", "@", "("))
        assert not cell.startswith("-") or float(cell) < 0


def test_docx_cells_equal_frame(special_table, tmp_path):
    special_table.to_docx(tmp_path / "table.docx")
    document = docx.Document(str(tmp_path / "table.docx"))
    header, *rows = ([cell.text for cell in row.cells] for row in document.tables[0].rows)
    assert header == ["", HEADING]
    assert [row[0] for row in rows[2:12:2]] == NAMES
    assert [row[1] for row in rows] == special_table.to_frame()[HEADING].tolist()
    assert document.paragraphs[0].text == CAPTION


def test_latex_escapes_names(special_table):
    latex = special_table.to_latex(label="tab:a_b")
    for expected in (r"R\&D \%\_\#1 &", r"@A\&B\_50\%", r"\label{tab:a_b}", r"\toprule", "\n{}[k]"):
        assert expected in latex
    assert latex.isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles(special_table, stepwise, tmp_path):
    body = special_table.to_latex() + lf.make_table(stepwise.infer()).to_latex(longtable=True)
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    assert result.returncode == 0, result.stdout


def test_table_command_matches_library(ols, stepwise, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ols.save("a.json")
    stepwise.save("b.json")
    main(["table", "a.json", "b.json"])
    assert capsys.readouterr().out == f"{lf.make_table({'a': ols, 'b': stepwise})}\n"
    flags = [
        "--headings",
        "X",
        "--no-stars",
        "--labels",
        "income=Pay, net",
        "--statistic",
        "interval",
    ]
    expected = lf.make_table(
        {"X": ols}, stars=False, labels={"income": "Pay, net"}, statistic="interval"
    )
    main(["table", "a.json", *flags, "--format", "markdown"])
    assert capsys.readouterr().out == expected.to_markdown()
    main(["table", "a.json", *flags, "-o", "t.tex"])
    assert (tmp_path / "t.tex").read_text("utf-8") == expected.to_latex()
    with pytest.raises(SystemExit, match="2"):
        main(["table", "a.json", "b.json", "--headings", "X"])


def test_invalid_arguments_raise_input_error(ols, stepwise, tmp_path):
    for call, message in [
        (lambda: lf.make_table({}), "at least one model"),
        (lambda: lf.make_table({"a": stepwise.path}), r"select\(\)"),
        (lambda: lf.make_table({1: ols, "1": ols}), "Two models"),
        (lambda: lf.make_table(ols, statistic="sd"), "statistic must be"),
        (lambda: lf.make_table(ols, variables="incom"), "Did you mean 'income'"),
        (lambda: lf.make_table(ols).to_latex(label="a}b"), "label="),
        (lambda: lf.make_table(ols).save(tmp_path / "t.pdf"), "extension must be"),
    ]:
        with pytest.raises(lf.InputError, match=message):
            call()
