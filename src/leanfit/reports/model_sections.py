"""The sections about one model that both kinds of report contain."""

from contextlib import suppress
from functools import partial

import numpy as np

from leanfit.errors import InputError
from leanfit.fitting import display
from leanfit.fitting.model import Model
from leanfit.inference import Inference
from leanfit.reports.assumptions import list_assumptions
from leanfit.reports.page import (
    Block,
    ImageBlock,
    Section,
    WarningBlock,
    make_table_block,
    render_plot,
)
from leanfit.results.fit import Fit
lazy from leanfit.plots.path_axis import get_full_path
lazy from leanfit.plots.paths import plot_path

_MAX_UNSORTED_ROWS = 20


def render_residual_plots(model: Model) -> list[ImageBlock]:
    if not model.design.sample.in_memory:
        return []
    kind, caption = "residuals", "The largest residuals are labeled with their rows' index."
    if model.design.family.is_categorical:  # its residuals lie on two curves for any fit
        kind, caption = (
            "calibration",
            "The share of events in bins of training rows with similar probabilities.",
        )
    captions = {kind: caption}
    if model.design.family.is_survival:
        captions["schoenfeld"] = (
            "Scaled Schoenfeld residuals. Under proportional hazards, their local mean stays near "
            "the dashed coefficient."
        )
    images = []
    for kind, caption in captions.items():
        with suppress(InputError):  # an empty or diverging model has no Schoenfeld residuals
            images.append(render_plot(caption, model.plot, kind))  # type: ignore[attr-defined]
    return images


def render_path_plots(fit: Fit) -> list[ImageBlock]:
    """The Fit marked among its method's candidates."""
    path, images = get_full_path(fit), []
    if len(path) < 2:
        return []
    if path.cv:
        caption = (
            "Each candidate's cross-validated error, with bars of one standard error. The least of "
            "many errors is optimistic."
        )
        images.append(render_plot(caption, partial(plot_path, path), "cv", chosen=fit))
    elif fit.spec.rule.name in path.criteria.keys() - {"size"}:
        caption = "The criterion that chose the model."
        images.append(render_plot(caption, partial(plot_path, path), fit.spec.rule.name))
    if "terms" in path.candidates.columns:
        caption = "The terms that each candidate holds."
        return [*images, render_plot(caption, partial(plot_path, path), "terms", chosen=fit)]
    caption = "Standardized coefficients, from the simplest candidate to the most complex."
    return [*images, render_plot(caption, partial(plot_path, path), "coef", chosen=fit)]


def has_finite_interval(inference: Inference) -> bool:
    return bool(np.isfinite(inference.table[["lower", "upper"]].to_numpy(float)).any())


def build_intervals_section(fit: Fit, inference: Inference, *warnings: str) -> Section:
    summary = inference.describe()
    data_facts = display.describe_data(fit.design)  # which the page gives elsewhere
    facts = [fact for fact in summary.facts if fact not in data_facts]
    blocks: list[Block] = [facts, *map(WarningBlock, summary.notes)]
    if not has_finite_interval(inference):
        return Section("Intervals", ["No coefficient has a finite interval.", *blocks])
    blocks += map(WarningBlock, warnings)
    if inference.selected != fit.selected:
        blocks.append(
            WarningBlock(
                "The rows that did the selecting chose other terms than the whole data did. "
                "The intervals are for those terms."
            )
        )
    table, naive = inference.table, inference.naive[["lower", "upper"]]
    introduction = "These are for the unpenalized coefficients of the model's columns."
    if len(table) > _MAX_UNSORTED_ROWS:
        table = table.sort_values("p_value", kind="stable")
        introduction += " The smallest p-values come first."
    if ratio_name := fit.design.family.ratio_name:
        with np.errstate(over="ignore"):
            ratios = table[["estimate", "lower", "upper"]].apply(np.exp)
        headings = [ratio_name.replace("_", " "), "ratio lower", "ratio upper"]
        table = table.join(ratios.set_axis(headings, axis=1))
    caption = "The estimates and their intervals."
    if not np.allclose(inference.table[naive.columns], naive, 1e-9, 0):
        introduction += (
            " Naive intervals are those of an ordinary regression on these columns alone. They are "
            "too narrow when the data picked the columns, and can be when variances are unequal."
        )
        table = table.join(naive.add_prefix("naive "))
        caption = "Each interval beside the naive one."
    return Section(
        "Intervals",
        [
            introduction,
            *blocks,
            make_table_block(table, "Column"),
            render_plot(caption, inference.plot),
            "The intervals rest on these assumptions:",
            list_assumptions(fit.design, inference),
        ],
    )
