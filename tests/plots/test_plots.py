"""The data of each plot, read from its artists."""

import doctest
import io
from dataclasses import replace
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats
from support import as_table, close, read, regression

import leanfit as lf
from leanfit.fitting.method import Candidates, Method
from leanfit.plots.names import abbreviate_names, shorten_names
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.least_squares import solve_least_squares

HITTERS = read("hitters").dropna()
ERICKSEN, PRESTIGE = read("ericksen"), read("prestige")
SURVEY = "total number of {} recorded during the 1986 season"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as a collapsed layout


def draw_plot(result, *kind, **options):
    return result.plot(*kind, ax=Figure(), **options)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_row_labels(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def assert_drawn(ax, x, y):
    """One line passes through exactly these points."""
    expected = np.column_stack([x, y]).astype(float)
    lines = [line.get_xydata() for line in ax.lines]
    assert any(
        line.shape == expected.shape and np.allclose(line, expected, 1e-7, 1e-9, equal_nan=True)
        for line in lines
    )


def assert_vertical(ax, x):
    assert_drawn(ax, [x, x], [0, 1])


def compute_sd(names):
    return HITTERS[names].std(ddof=0)


@pytest.fixture(scope="module")
def lasso():
    return lf.lasso("Salary ~ .", HITTERS, cv=5, n_lam=30)


@pytest.fixture(scope="module")
def net():
    return lf.elastic_net("Salary ~ .", HITTERS, alpha=[0.2, 1], cv=5, n_lam=20)


@pytest.fixture(scope="module")
def subsets():
    return lf.best_subsets("undercount ~ .", ERICKSEN, nbest=2)


@pytest.fixture(scope="module")
def comparison():
    models = {"one": "Salary ~ Hits", "two": "Salary ~ Hits + CRBI", "other": "Salary ~ Walks"}
    return lf.compare(models, HITTERS, cv=3)


def test_cp_plot_draws_values_reference_line_and_best_model(subsets):
    ax, table = draw_plot(subsets, "cp", sizes=(3, 6)), subsets.table.query("3 <= size <= 6")
    assert_drawn(ax, table["size"], table["cp"])
    assert_drawn(ax, [3, 4, 5, 6], table.groupby("size")["cp"].min())
    assert_drawn(ax, [3, 6], [4, 7])
    assert_drawn(ax, [5], [table["cp"].min()])


@pytest.mark.parametrize("name", ["bic", "adj_r2", "rss"])
def test_criterion_legend_decodes_each_label_to_its_terms(name):
    path = lf.best_subsets("Salary ~ .", HITTERS)
    ax, table = draw_plot(path, name), path.table.set_index("size")
    key = dict(entry.split(": ") for entry in get_legend_labels(ax) if ": " in entry)
    assert len(ax.texts) == 19
    for label in ax.texts:
        text, (size, value) = label.get_text(), label.xy
        codes = text.removeprefix("all").removeprefix(" but ").split("-")
        terms = {key[code] for code in codes if code}
        terms = set(HITTERS) - {"Salary"} - terms if text.startswith("all") else terms
        assert (terms, value) == (set(table["terms"][size]), table[name][size])
    ax.figure.draw_without_rendering()
    assert ax.get_position().height > 0.7
    for label in ax.texts:
        assert all(ax.bbox.contains(*corner) for corner in label.get_window_extent().corners())


def test_criterion_labels_of_forward_search_name_added_terms():
    path = lf.stepwise("Salary ~ .", HITTERS)
    terms, ax = path.table["terms"], draw_plot(path, "bic")
    added = {size: (set(terms[size]) - set(terms[size - 1])).pop() for size in range(1, 20)}
    assert {label.xy[0]: label.get_text().removeprefix("+ ") for label in ax.texts} == added


@pytest.mark.parametrize("order", [None, "bic"])
def test_terms_map_matches_table_and_marks_chosen_terms(subsets, order):
    ax = draw_plot(subsets, "terms", order=order, chosen="bic")
    table = subsets.table.sort_values(order or "size", kind="stable")
    expected = [[term in terms for terms in table["terms"]] for term in get_row_labels(ax)]
    close(ax.collections[0].get_array(), expected)
    chosen_rows = [get_row_labels(ax).index(term) for term in subsets.select("bic").selected]
    assert_drawn(ax, [table["bic"].argmin()] * len(chosen_rows), sorted(chosen_rows))


def test_cv_plot_draws_errors_bars_choices_and_sizes(lasso):
    ax, table = draw_plot(lasso), lasso.table
    assert_drawn(ax, table["lam"], table["cv_error"])
    ends = np.array(ax.collections[0].get_segments())[:, :, 1]
    close(ends.T, [table["cv_error"] - table["cv_se"], table["cv_error"] + table["cv_se"]])
    for rule in ("cv", "1se"):
        assert_vertical(ax, lasso.select(rule).lam)
    (top,), sizes = ax.child_axes, table.set_index("lam")["size"]
    assert [int(t.get_text()) for t in top.get_xticklabels()] == list(sizes[top.get_xticks()])
    assert ax.get_xscale() == "log"


def test_elastic_net_plots_have_one_series_per_alpha(net):
    curves, dots = draw_plot(net, "cv"), draw_plot(net, "dots", standardize=False)
    for (alpha, part), line in zip(net.table.groupby("alpha"), dots.lines[1:], strict=True):
        assert_drawn(curves, part["lam"], part["cv_error"])
        close(
            np.nan_to_num(line.get_xdata()),
            net.select("cv", alpha=alpha).coef[get_row_labels(dots)],
        )
    assert get_legend_labels(curves)[:2] == get_legend_labels(dots) == ["α = 0.2", "α = 1"]


def test_adaptive_lasso_cv_plot_has_one_curve_per_gamma():
    path = lf.adaptive_lasso(*regression(), init="ols", gamma=[1, 2], cv=3, n_lam=5)
    ax = draw_plot(path)
    for _, part in path.table.groupby("gamma"):
        assert_drawn(ax, part["lam"], part["cv_error"])
    assert get_legend_labels(ax)[:2] == ["γ = 1", "γ = 2"]


def test_test_error_plot_matches_prediction_errors():
    train, test = HITTERS[::2], HITTERS[1::2]
    path = lf.stepwise("Salary ~ .", train)
    ax = draw_plot(path, "test", test=test)
    for part in (train, test):
        errors = (path.predict(part) - part[["Salary"]].to_numpy()) ** 2
        assert_drawn(ax, range(20), errors.mean(axis=0))


@pytest.mark.parametrize("x", ["lam", "df", "norm"])
def test_coefficient_paths_match_coefs_and_labels_match_lines(x):
    names = ["Hits", "Walks", "CRBI", "CRuns"]
    formula = f"Salary ~ {' + '.join(names)}"
    path = lf.ridge(formula, HITTERS, n_lam=8)
    scaled, fit = path.coefs[names] * compute_sd(names), path.select(index=5)
    full = np.linalg.norm(lf.ols(formula, HITTERS).coef[names] * compute_sd(names))
    positions = path.table.assign(norm=np.linalg.norm(scaled, axis=1) / full)[x]
    ax = draw_plot(fit, "path", x=x)
    assert sorted(label.get_text() for label in ax.texts) == sorted(names)
    for label in ax.texts:
        assert_drawn(ax, positions, scaled[label.get_text()])
        close(label.xy, [positions[7], scaled[label.get_text()][7]])
    assert_vertical(ax, positions[5])


def test_plot_paths_overlays_methods_in_each_panel(lasso):
    ridge = lf.ridge("Salary ~ .", HITTERS, n_lam=8)
    fits = {"lasso": lasso.select("1se"), "ridge": ridge.select(lam=33)}  # off the grid
    names = ["Hits", "CRBI"]
    axes = lf.plots.plot_paths(fits, variables=names, standardize=False, ax=Figure())
    for name, ax in zip(names, axes, strict=True):
        assert ax.get_title("left") == name
        for path, fit in zip((lasso, ridge), fits.values(), strict=True):
            assert_drawn(ax, path.table["lam"], path.coefs[name])
            assert_drawn(ax, [fit.lam], [fit.coef[name]])


def test_comparison_plots_match_errors_and_coefficients(comparison):
    ax, table = draw_plot(comparison), comparison.table.sort_values("error")
    assert get_row_labels(ax) == list(table.index)
    assert_drawn(ax, table["error"], range(3))
    close([ax.patches[0].get_x(), ax.patches[0].get_width()], table.iloc[0][["error", "se"]])
    ax = draw_plot(comparison, "coef")
    for name, line in zip(get_legend_labels(ax), ax.lines[1:], strict=True):
        close(
            line.get_xdata(),
            comparison.coefs[name][get_row_labels(ax)] * compute_sd(get_row_labels(ax)),
        )


def test_predictions_plot_matches_predictions_and_correlations(comparison):
    axes, values = draw_plot(comparison, "predictions"), comparison.predictions.to_numpy()
    for i, j in combinations(range(3), 2):
        close(axes[j, i].collections[0].get_offsets(), values[:, [i, j]])
        assert axes[i, j].texts[0].get_text() == f"r = {np.corrcoef(values.T)[i, j]:.3f}"


def test_tuning_plot_matches_table():
    grid = {"power": [-1, 0, 0.5, 1]}
    tuning = lf.tune("prestige ~ yeojohnson(income, power)", PRESTIGE, grid=grid, cv=3)
    ax = draw_plot(tuning)
    assert_drawn(ax, grid["power"], tuning.table["cv_error"])
    assert_drawn(ax, [tuning.best["power"]], [tuning.table["cv_error"].min()])


def test_loess_plots_match_predictions_band_and_criterion():
    smoother = lf.loess("prestige ~ income", PRESTIGE, span=[0.4, 0.9])
    ax = draw_plot(smoother, level=0.9)
    points, band = ax.collections
    close(points.get_offsets(), PRESTIGE[["income", "prestige"]])
    grid = pd.DataFrame({"income": ax.lines[0].get_xdata()})
    for span in (0.4, 0.9):
        assert_drawn(ax, grid, lf.loess("prestige ~ income", PRESTIGE, span=span).predict(grid))
    found = smoother.predict(grid, se=True)
    edges = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
    close(edges.max(), found["fit"] + stats.t.ppf(0.95, 102 - smoother.df) * found["se"])
    close(edges.min() + edges.max(), 2 * found["fit"])
    table = smoother.table.sort_values("span")
    assert_drawn(draw_plot(smoother, "span"), table["span"], table["gcv"])


def test_bootstrap_plots_match_frequencies_and_variances():
    data = as_table(*regression())
    boot = lf.lasso("y ~ .", data, lam=0.2).select().bootstrap(20)
    ax = draw_plot(boot, "selection")
    bars = {get_row_labels(ax)[round(bar.get_center()[1])]: bar.get_width() for bar in ax.patches}
    shares = (boot.coefs.iloc[:, 1:] != 0).mean()
    assert bars == pytest.approx(shares[shares > 0].to_dict())
    plain = lf.ols("y ~ .", data).bootstrap(20)
    expected = [each.prediction_variance(data) for each in (plain, boot)]
    close(draw_plot(boot, "variance").collections[0].get_offsets().T, expected)


def test_interval_plot_matches_valid_and_naive_limits(subsets):
    inference = subsets.select("bic").infer("posi", draws=200)
    ax = draw_plot(inference, standardize=False)
    assert (get_row_labels(ax), get_legend_labels(ax)) == (
        list(inference.table.index),
        ["Valid (posi)", "Naive"],
    )
    for bars, table in zip(ax.collections, (inference.table, inference.naive), strict=True):
        close(np.array(bars.get_segments())[:, :, 0], table[["lower", "upper"]])


def test_interval_plot_draws_infinite_limit_as_arrow(subsets):
    inference = subsets.select("bic").infer("posi", draws=200)
    inference.table.loc["crime", "upper"] = np.inf
    ax = draw_plot(inference)
    (arrow,) = [line for line in ax.lines if line.get_marker() == ">"]
    assert arrow.get_xdata()[0] == ax.get_xlim()[1]
    assert get_row_labels(ax)[round(arrow.get_ydata()[0])] == "crime"


def test_residual_plot_labels_outliers_with_input_index(hitters):
    fit = lf.ols("Salary ~ Hits + CRBI", hitters)
    fitted = fit.predict(HITTERS)
    ax, residuals = draw_plot(fit), HITTERS["Salary"] - fitted
    close(ax.collections[0].get_offsets().T, [fitted, residuals])
    assert [int(text.get_text()) for text in ax.texts] == list(residuals.abs().nlargest(3).index)
    close(draw_plot(fit, "qq").collections[0].get_offsets()[:, 1], np.sort(residuals))


def test_calibration_plot_keeps_tied_fitted_values_in_one_bin():
    mroz = read("mroz")
    fit = lf.lasso("lfp ~ wc", mroz, family="binomial", lam=0.01).select()
    shares = (mroz["lfp"] == "yes").groupby(mroz["wc"]).mean()
    assert_drawn(draw_plot(fit, "calibration"), np.unique(fit.predict(mroz)), shares)


def generate_named_plots(data):
    """One of each plot that shows the columns' names."""
    fit = lf.lasso("y ~ .", data, n_lam=10, lam_min_ratio=0.01).select(index=6)
    search = lf.stepwise("y ~ .", data, max_size=4)
    yield from (draw_plot(fit, kind) for kind in ("path", "coef", "terms"))
    yield draw_plot(fit, "path", panels=True, most=3)[0]
    yield draw_plot(search, "bic")
    yield draw_plot(search.select(size=3).infer("naive"))
    yield draw_plot(fit.bootstrap(5))


def get_visible_texts(ax):
    ax.figure.draw_without_rendering()
    return [text for text in ax.figure.findobj(Text) if text.get_visible() and text.get_text()]


def test_names_with_markup_are_drawn_as_plain_text():
    names = ["$a_$", "<b>x</b>", "_under"]
    X, y = regression(p=3)
    data = pd.DataFrame(X, columns=names).assign(y=y + 2 * X[:, 2])
    smoother = lf.loess("`<b>x</b>` ~ `$a_$`", data)
    comparison = lf.compare(dict.fromkeys(names, "y ~ ."), data, cv=2)
    others = [
        draw_plot(smoother),
        draw_plot(comparison, "coef"),
        draw_plot(comparison, "predictions")[0, 0],
    ]
    for ax in (*generate_named_plots(data), *others):
        texts = get_visible_texts(ax)  # "$a_$" is not valid mathtext, so parsing it would raise
        for name in names[: 2 + (ax is not others[0])]:
            assert any(name in text.get_text() for text in texts)


def test_long_names_stay_distinct_and_inside_figure():
    X, y = regression(n=80, p=200)
    data = pd.DataFrame(X, columns=[SURVEY.format(f"item{j}") for j in range(200)]).assign(y=y)
    for ax in generate_named_plots(data):
        named = [text for text in get_visible_texts(ax) if "…" in text.get_text()]
        assert 3 <= len(named) == len({text.get_text() for text in named}) <= 40
        boxes, page = [Text.get_window_extent(text) for text in named], ax.figure.bbox.padded(1)
        assert all(page.contains(*corner) for box in boxes for corner in box.corners())
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_shortened_names_stay_distinct():
    assert shorten_names([SURVEY.format("hits"), SURVEY.format("runs"), "of"]) == [
        "…hits…",
        "…runs…",
        "of",
    ]
    similar = ["a" * 40 + middle + "a" * 40 for middle in "bc"]
    assert shorten_names(similar) == similar
    assert abbreviate_names(["crime", "city", "CHmRun"]) == {
        "city": "c",
        "crime": "cr",
        "CHmRun": "CHR",
    }


def test_plots_use_given_axes_and_leave_rcparams_unchanged(lasso, subsets, comparison):
    fit, figure = lasso.select(), Figure()
    plots = [(lasso, kind) for kind in ("cv", "coef", "dots", "terms", "test", "gcv")]
    plots += [(subsets, "cp"), (fit, "residuals"), (fit, "qq"), (comparison, "error")]
    before = dict(matplotlib.rcParams)
    for (result, kind), ax in zip(plots, figure.subplots(2, 5).flat, strict=True):
        assert result.plot(kind, ax=ax) is ax
        assert ax.has_data()
    assert len(figure.axes) == len(plots)
    assert dict(matplotlib.rcParams) == before
    given = Figure().subplots(1, 2)
    assert list(lasso.plot("coef", panels=True, most=2, ax=given)) == list(given)
    assert len(lasso.plot("coef", panels=True, most=2, ax=Figure().subplots())) == 2


def test_plot_without_axes_creates_pyplot_figure(lasso):
    matplotlib.use("agg")

    figure = lasso.plot().figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


@pytest.mark.parametrize("kind", ["residuals", "calibration", "coef", "path", "terms", "bic"])
def test_plots_of_empty_model_name_no_column(kind):
    ax, image = draw_plot(lf.lasso(*regression(), lam=100).select(), kind), io.BytesIO()
    ax.figure.savefig(image, dpi=20)
    assert not any(
        name in text.get_text() for name in ("x0", "x1") for text in get_visible_texts(ax)
    )
    assert image.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("cv", {}, "cv=10"),
        ("test", {}, "test="),
        ("bics", {}, "Did you mean 'bic'"),
        ("cp", {"size": 3}, "Did you mean 'sizes'"),
        ("cp", {"sizes": (20, 30)}, "they are 0 to 8"),
        ("coef", {"x": "lam"}, "x must be one of"),
        ("coef", {"variables": ["crim"]}, "crime"),
        ("cp", {"ax": "left"}, "ax must be"),
    ],
)
def test_invalid_plot_arguments_raise_input_error(subsets, kind, options, message):
    with pytest.raises(lf.InputError, match=message):
        subsets.plot(kind, **{"ax": Figure()} | options)


@pytest.mark.parametrize("scale", [1e4, 1e-9])
def test_tick_labels_include_exponent_instead_of_axis_multiplier(scale):
    path = lf.ridge("Salary ~ .", HITTERS.assign(Salary=HITTERS["Salary"] * scale), cv=3)
    ax = draw_plot(path, "cv")
    ax.figure.draw_without_rendering()
    assert not ax.yaxis.get_offset_text().get_text()
    values = [float(label.get_text().replace("−", "-")) for label in ax.get_yticklabels()]
    np.testing.assert_allclose(values, ax.get_yticks())


def test_ridge_cv_plot_shows_degrees_of_freedom_on_top_axis():
    path = lf.ridge("Salary ~ .", HITTERS, cv=3)
    (top,) = draw_plot(path, "cv").child_axes
    expected = path.table.set_index("lam")["df"][top.get_xticks()].round(1)
    assert top.get_xlabel() == "Degrees of freedom"
    close([float(label.get_text()) for label in top.get_xticklabels()], expected)


def test_interval_plot_breaks_p_value_ties_by_standardized_estimate(rng):
    X = rng.standard_normal((500, 5))
    y = X @ [10, 20, 0.01, 40, 30] + rng.standard_normal(500) / 10
    inference = lf.ols(X, y).infer()
    assert (inference.table["p_value"] == 0).sum() == 4
    assert get_row_labels(draw_plot(inference, most=3)) == ["x3", "x4", "x1"]


def test_truncated_terms_map_shows_every_chosen_term():
    path = lf.best_subsets("Salary ~ .", HITTERS)
    fit = path.select(size=7)  # includes terms that few other sizes do
    ax = draw_plot(path, "terms", chosen=fit, most=7, sizes=(0, 19))
    assert set(get_row_labels(ax)) == set(fit.selected)
    ax = draw_plot(path, "terms", chosen=fit, most=4)
    assert "Its terms (4 of 7 shown)" in get_legend_labels(ax)


def test_calibration_bar_of_single_class_bin_is_wilson_interval():
    data = {"x": np.repeat([0.0, 1.0], 20), "y": np.repeat(["no", "yes"], 20)}
    fit = lf.lasso("y ~ x", data, family="binomial", lam=0.1).select()
    ax = draw_plot(fit, "calibration")
    limits = np.array(ax.collections[0].get_segments())[:, :, 1]
    level = 2 * stats.norm.cdf(1) - 1
    close(limits, [stats.binomtest(k, 20).proportion_ci(level, "wilson") for k in (0, 20)])
    assert ax.get_ylabel() == "Observed proportion of y = yes"
    assert ax.get_xlim() == ax.get_ylim()


class SoftThreshold(Method):
    """A method whose hyperparameters the plots do not know."""

    name, hyperparameters = "soft threshold", ("damping", "cutoff")

    def solve(self, sample, layout):
        full = solve_least_squares(sample).coefs
        damping, cutoff = np.repeat([0.5, 1.0], 3), np.tile([5.0, 0.5, 0.0], 2)
        slopes = damping[:, None] * full.slopes * (np.abs(full.slopes) > cutoff[:, None])
        coefs = Coefficients(np.zeros(6), slopes, full.support)
        return Candidates(coefs, {"damping": damping, "cutoff": cutoff})

    def fix_hyperparameters(self, candidates, index):
        return self


def test_custom_hyperparameters_define_axis_and_curves():
    template = lf.lasso(*regression(), cv=3)
    path = lf.Path.solve(template.design, replace(template.spec, method=SoftThreshold()))
    ax = draw_plot(path, "cv")
    assert (ax.get_xlabel(), ax.xaxis_inverted()) == ("cutoff", True)
    assert get_legend_labels(ax)[:2] == ["damping = 0.5", "damping = 1"]
    for _, part in path.table.groupby("damping"):
        assert_drawn(ax, part["cutoff"], part["cv_error"])
    for kind in ("coef", "dots", "terms", "bic"):
        assert draw_plot(path, kind).has_data()


def test_plot_paths_docstring_example_runs_and_unknown_option_raises(lasso):
    matplotlib.use("agg")
    test = doctest.DocTestParser().get_doctest(lf.plots.plot_paths.__doc__, {"lf": lf}, "", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 3)
    with pytest.raises(lf.InputError, match="Did you mean 'variables'"):
        lf.plots.plot_paths({"lasso": lasso}, variable="Hits")


def test_bic_plot_on_wide_data_marks_no_best_model():
    path = lf.stepwise(*regression(n=20, p=30), max_size=5)
    ax = draw_plot(path, "bic")
    assert_drawn(ax, range(1, 6), path.table["bic"][1:])
    assert ax.get_legend() is None or "Best by BIC" not in get_legend_labels(ax)
    assert "cannot select" in ax.get_title("left")
