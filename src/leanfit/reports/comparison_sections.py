"""The sections of the report that compares methods."""

import numpy as np
import pandas as pd

from leanfit.errors import format_list
from leanfit.fitting import display
from leanfit.fitting.outputs import flatten_names
from leanfit.reports import model_sections
from leanfit.reports.analysis import Analysis
from leanfit.reports.checks import Check
from leanfit.reports.page import (
    Block,
    Section,
    WarningBlock,
    format_number,
    make_table_block,
    render_plot,
)
from leanfit.reports.ranking import SCORE_HEADINGS, Ranking
from leanfit.results.fit import Fit
from leanfit.solvers.glm import solve_glm
from leanfit.validation.comparison import Comparison
from leanfit.validation.cross_validation import CrossValidation
lazy from leanfit.plots import plot_paths

_MAX_PAIRED_MODELS, _MAX_PLOTTED_MODELS, _MAX_SHRINKAGE_PATHS = 3, 5, 4


def describe_recommendation(analysis: Analysis) -> str:
    ranking, p = analysis.ranking, analysis.design.sample.p
    name, best = ranking.recommended, ranking.table.index[0]
    chosen, least = ranking.table.loc[name], ranking.table.loc[best]
    error = f"{format_number(chosen['error'])} ± {format_number(chosen['se'])}"
    text = (
        f"Recommended: {name}, with {chosen['size']:,} of {p:,} column{'s' if p > 1 else ''}. "
        f"Its cross-validated {ranking.comparison.scorer.label} is {error}"
    )
    if not ranking.beats_baseline:
        return f"{text}."
    text += f", against {format_number(ranking.table['error'][ranking.baseline])} for the baseline."
    if not ranking.tied_names:
        return f"{text} That is the least, and no other method ties with it."
    leader = "It has the least error"
    if name != best:
        leader = f"The least error is that of {best}, {format_number(least['error'])}"
    return (
        f"{text} It ties with {format_list(ranking.tied_names, 20)}, within one standard error "
        f"of the best, and is the simplest of them. {leader}."
    )


def collect_warnings(analysis: Analysis) -> list[str]:
    ranking, design = analysis.ranking, analysis.design
    if ranking.beats_baseline:
        return []
    if (design.y == design.y[0]).all():
        return ["The response is constant, so there is nothing to predict."]
    reference = "the mean"
    if design.family.is_survival:
        reference = "equal risks for all rows"
    elif design.offset is not None or not design.encoding.has_intercept:
        reference = "the model without predictors"
    text = (
        f"No method beats {reference} by more than noise, so these columns show little sign of "
        "predicting the response."
    )
    gain, paired_se = ranking.table.loc[ranking.baseline, ["difference", "difference_se"]]
    if gain > 1e-12 * ranking.table["error"].iloc[0]:
        text += (
            f" The best, {ranking.table.index[0]}, lowers the error by {format_number(gain)}, "
            f"with a standard error of {format_number(paired_se)}."
        )
    return [text]


def describe_decisions(analysis: Analysis) -> list[str]:
    """What the report decided about the data, which the reader may want to override."""
    data, notes = analysis.data, []
    if data.family_note:
        notes.append(data.family_note)
    if analysis.design.encoding.imputation and data.incomplete_count:
        notes.append(
            f"Missing predictors are imputed in {data.incomplete_count:,} of the "
            f"{analysis.design.n:,} rows, which would otherwise be dropped. Numbers get the mean "
            "and an indicator, and factors a level for missing, learnt again in each fold."
        )
    if data.possible_identifiers:
        notes.append(
            f"Every row has its own whole number in {format_list(data.possible_identifiers)}. "
            "Remove any identifier with '- name' in the formula."
        )
    return notes + [
        f"Column {column!r} is excluded: it {reason}." for column, reason in data.exclusions.items()
    ]


def build_recommendation_section(analysis: Analysis, checks: list[Check]) -> Section:
    ranking = analysis.ranking
    blocks: list[Block] = [
        *map(WarningBlock, collect_warnings(analysis)),
        describe_recommendation(analysis),
    ]
    if ranking.beats_baseline:
        terms = format_list(ranking.fits[ranking.recommended].selected, 20)
        blocks.append(" ".join([f"It holds {terms}." if terms else "", *_describe_scores(ranking)]))
    blocks.append(describe_decisions(analysis))
    if flagged := [check.name.lower() for check in checks if check.is_flagged]:
        blocks.append(WarningBlock(f"Flagged under Diagnostics: {format_list(flagged)}."))
    return Section("Recommendation", blocks)


def _describe_scores(ranking: Ranking) -> list[str]:
    row, result = ranking.table.loc[ranking.recommended], ranking.comparison.results
    measure, share = "variance", row["r2"]
    if "deviance_explained" in row:
        measure, share = "deviance", row["deviance_explained"]
    sentences = []
    if share > 0 and not ranking.comparison.scorer.family.is_survival:
        sentences.append(f"In rows that it has not seen, it explains {share:.1%} of the {measure}.")
    if ranking.comparison.scorer.uses_moments:
        sentences.append(f"Root mean squared error: {format_number(row['error'] ** 0.5)}.")
    scores = {heading: row.get(name, np.nan) for name, heading in SCORE_HEADINGS.items()}
    scores["Calibration slope (1 is ideal)"] = compute_calibration_slope(
        result[ranking.recommended], ranking
    )
    return sentences + [f"{k}: {value:.3f}." for k, value in scores.items() if not np.isnan(value)]


def compute_calibration_slope(result: CrossValidation, ranking: Ranking) -> float:
    """The coefficient of the first repeat's held-out linear predictor; NaN where it has none."""
    design = result.model.design.expand_frequencies(result.folds)
    if design.family.is_least_squares or design.encoding.output_names:
        return np.nan
    rows = np.flatnonzero(ranking.repeats[0].fold_indices >= 0)
    eta = result.held_out_eta[0] - (0 if design.offset is None else design.offset)
    tested = design.take(rows, design.encoding).with_columns(eta[rows, None], ["eta"])
    solution = solve_glm(tested.sample, design.family)
    is_finite = solution.rank and not solution.is_diverging.any()
    return float(solution.coefs.slopes[0, 0]) if is_finite else np.nan


def build_data_section(analysis: Analysis, origin: str) -> Section:
    design = analysis.design
    encoding, layout = design.encoding, design.layout
    facts = [
        f"{design.source.input_row_count:,} rows were read{origin}.",
        *display.describe_data(design),
        f"The response is {encoding.formula.response or 'y'}{_summarize_response(analysis)}.",
        f"Terms: {len(layout.terms):,}. Columns, with factors expanded: {len(layout.columns):,}.",
    ]
    if counts := analysis.data.missing_counts:
        ordered = sorted(counts.items(), key=lambda item: -item[1])
        facts.insert(2, f"Missing: {format_list((f'{name} ({n:,})' for name, n in ordered), 20)}.")
    if encoding.levels:
        factors = (f"{name} ({format_list(levels, 4)})" for name, levels in encoding.levels.items())
        facts.append(f"Factors and their levels: {format_list(factors, 10)}.")
    return Section("Data", [facts])


def _summarize_response(analysis: Analysis) -> str:
    design = analysis.design
    if classes := design.encoding.classes:
        counts = np.bincount(design.family.summarize_response(design.y).astype(int))
        rows = (f"{label} ({count:,})" for label, count in zip(classes, counts, strict=True))
        return f", with the classes {format_list(rows, 20)}"
    if design.y.ndim > 1:
        return ""
    mean = np.average(design.y, weights=design.weights)
    sd = np.sqrt(np.average((design.y - mean) ** 2, weights=design.weights))
    return f": mean {format_number(mean)}, sd {format_number(sd)}"


def select_score_columns(ranking: Ranking) -> dict[str, str]:
    """The headings of the scores that suit the family, by their column in `ranking.table`."""
    share = {"r2": "R²"}
    if "deviance_explained" in ranking.table:
        share = {"deviance_explained": "Deviance explained"}
    return share | {name: text for name, text in SCORE_HEADINGS.items() if name in ranking.table}


def build_ranking_section(analysis: Analysis) -> Section:
    ranking = analysis.ranking
    comparison, table = ranking.comparison, ranking.table
    first = comparison.results[comparison.best]
    inner = next((fit.inner_folds for fit in ranking.fits.values() if fit.inner_folds), None)
    scores = select_score_columns(ranking)
    table = table.round(dict.fromkeys(scores, 3) | {"df": 1})
    differences = table[["difference", "difference_se"]]
    table[differences.columns] = differences.mask(differences.le(1e-12 * table["error"], axis=0), 0)
    headings = {"error": "Error", "se": "SE", "tied": "Tie"}
    headings |= {"difference": "Above best", "difference_se": "Paired SE"}
    headings |= (scores if len(scores) == 1 else {}) | {"size": "Columns", "df": "df"}
    shown = table.assign(tied=np.where(table["tied"], "yes", ""))[list(headings)]
    shown = shown.rename(columns=headings)
    shown["Settings"] = [_format_tuned_settings(ranking.fits[name]) for name in table.index]
    tuning = (
        f"Each method is tuned again within each training set, on {inner} or by the criterion "
        "shown, so its error includes the cost of tuning. "
    )
    blocks: list[Block] = [
        f"Error is measured by {first.scorer.label} over {first.folds}, the same for every method. "
        + (tuning if inner else "")
        + "Scores are those of the held-out rows; the last three columns describe the fit to all "
        "rows. The least of several errors is slightly optimistic.",
        make_table_block(shown, "Method", ranking.recommended),
        render_plot("The band is one standard error of the best.", comparison.plot, "error"),
    ]
    if len(scores) > 1:
        score_table = table[list(scores)].rename(columns=scores)
        blocks += [
            "Other scores of the same held-out predictions, as means over the folds:",
            make_table_block(score_table, "Method", ranking.recommended),
        ]
    return Section("Ranking", [*blocks, describe_omissions(analysis)])


def describe_omissions(analysis: Analysis) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in analysis.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Left out: {format_list(names)}. {reason}" for reason, names in by_reason.items()]


def _format_tuned_settings(fit: Fit) -> str:
    if len(fit.path) < 2:
        return ""
    settings = fit.settings or {"size": len(fit.columns)}
    text = ", ".join(f"{name} = {format_number(value)}" for name, value in settings.items())
    return text if fit.spec.needs_scores else f"{text}, by {fit.spec.rule.name.upper()}"


def _list_nonempty_methods(ranking: Ranking) -> list[str]:
    """The recommended method first, and then from best to worst."""
    names = ranking.table.index[ranking.table["size"] > 0]
    return sorted(names, key=lambda name: name != ranking.recommended)


def build_coefficients_section(analysis: Analysis) -> Section | None:
    ranking, design = analysis.ranking, analysis.design
    if not (names := _list_nonempty_methods(ranking)):
        return None
    outputs, results = design.encoding.output_names, ranking.comparison.results
    coefs, slope_names = (
        ranking.comparison.coefs[names],
        flatten_names(design.layout.columns, outputs),
    )
    # The recommended model's columns come first, since a long table is truncated.
    scales = np.resize(design.sample.rms[: design.sample.p], len(slope_names))
    sizes = coefs.loc[slope_names].abs().mul(scales, axis=0)
    keys = pd.DataFrame({"chosen": sizes[names[0]], "all": sizes.mean(axis=1)})
    order = keys[keys["all"] > 0].sort_values(["chosen", "all"], ascending=False).index
    intercepts = flatten_names(["Intercept"], outputs) if design.encoding.has_intercept else []
    shown = coefs.loc[[*intercepts, *order]]
    # A method far behind may have diverging coefficients, which would set the plots' scale.
    names = [name for name in names if ranking.table["tied"][name]] or names
    plotted = Comparison({name: results[name] for name in names[:_MAX_PLOTTED_MODELS]})
    blocks: list[Block] = [
        "On the scale of the linear predictor, in the data's own units. A blank is a column that "
        "the method left out.",
        make_table_block(shown.where(shown != 0), "Column", ranking.recommended),
        render_plot(
            "The leading methods' coefficients, for one standard deviation of each column.",
            plotted.plot,
            "coef",
        ),
    ]
    if len(names) > 1 and ranking.beats_baseline:
        paired = Comparison({name: results[name] for name in names[:_MAX_PAIRED_MODELS]})
        caption = "The leading methods' held-out predictions in pairs, with their correlations."
        blocks.append(render_plot(caption, paired.plot, "predictions"))
    return Section("Coefficients", blocks)


def build_model_section(analysis: Analysis) -> Section | None:
    ranking = analysis.ranking
    if not ranking.beats_baseline:
        return None
    fit, result = ranking.fits[ranking.recommended], ranking.comparison.results[ranking.recommended]
    blocks: list[Block] = [*fit.path.notes, *model_sections.render_path_plots(fit)]
    if result.class_predictions is not None:
        counts = result.compute_confusion_table().add_prefix("Predicted ")
        blocks += [
            render_plot("Held-out rows, pooled over the folds.", result.plot, "roc"),
            render_plot("Held-out rows, in bins of probability.", result.plot, "calibration"),
            "The held-out rows, by their most probable class:",
            make_table_block(counts, "Observed"),
        ]
    if fit.design.family.is_survival:
        blocks.append(render_plot("The model's survival curves.", fit.plot, "survival"))
    return Section("The recommended model", blocks) if blocks else None


def build_shrinkage_section(analysis: Analysis) -> Section | None:
    ranking = analysis.ranking
    fits = [(name, fit) for name, fit in ranking.fits.items() if fit.lam and fit.spec.needs_scores]
    if not fits or not ranking.beats_baseline:
        return None
    caption = (
        "The largest coefficients as each method's penalty decreases, against the norm of its "
        "standardized coefficients. A dot marks the penalty that cross-validation chose."
    )
    shown = dict(fits[:_MAX_SHRINKAGE_PATHS])
    return Section("Shrinkage", [render_plot(caption, plot_paths, shown, x="norm", most=3)])
