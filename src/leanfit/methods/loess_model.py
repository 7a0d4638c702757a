"""A loess fit at the span that its rule selects."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.errors import InputError, format_list
from leanfit.fitting import display
from leanfit.fitting.model import MethodModel
from leanfit.fitting.scoring import make_splits, score_candidates
from leanfit.fitting.spec import FitSpec
from leanfit.methods.loess import Loess, LoessModels
from leanfit.methods.loess_prediction import LoessPredictor
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import execution_context
from leanfit.solvers.loess import count_terms, spans

SPAN_RULES = {"cv": "cross-validation", "gcv": "GCV", "aicc": "AICc"}
_TABLE_COLUMNS = ["span", "df", "rss", "gcv", "aicc", "cv_error", "cv_se"]


@dataclass(frozen=True, eq=False, repr=False)
class LoessModel(LoessPredictor, MethodModel):
    """Row `index` of the spans that were tried."""

    design: Design
    spec: FitSpec
    selected_model: LoessModels
    tried: spans.SpanTable  # the spans, with the columns that their selection needed
    index: int

    @classmethod
    def solve(cls, design: Design, spec: FitSpec) -> Self:
        method, rule, layout = spec.method, spec.rule.name, design.layout
        assert isinstance(method, Loess)
        if design.encoding.levels:
            factors = format_list(design.encoding.levels)
            raise InputError(f"Loess needs numeric predictors, not the factor {factors}.")
        expanded = design.expand_frequencies(spec.cv) if spec.cv else design
        full, n = method.solve(expanded.sample, layout), design.observation_count
        repeats = design.draw_repeats(spec.cv) if spec.cv else []

        def cross_validate_spans(values: Array) -> spans.SpanTable:
            whole, splits = make_splits(expanded, repeats, needs_moments=False)
            grid, threaded = replace(method, spans=tuple(values)), n * len(values) > 2000
            scores = score_candidates(grid, full, whole, layout, splits, spec.scorer, threaded)
            return {"cv_error": scores.error, "cv_se": scores.se}

        key = "cv_error" if rule == "cv" else rule
        score_spans = (
            cross_validate_spans
            if rule == "cv"
            else partial(spans.compute_criteria, full.coefs.surface)
        )
        if method.spans:
            tried = {"span": np.array(method.spans)}
            tried |= score_spans(tried["span"]) if rule in SPAN_RULES else {}
        else:
            row_count = min(
                (r.count_min_train_size(expanded.frequencies) for r in repeats), default=n
            )
            min_span = 3 * count_terms(len(full.coefs.columns), method.degree) / row_count
            tried = spans.search_spans(score_spans, key, min(min_span, 1), n)
        if repeats and rule != "cv":
            tried |= cross_validate_spans(tried["span"])
        index = spans.find_best_index(tried["span"], tried[key]) if rule in SPAN_RULES else 0
        return cls(design, spec, replace(full.coefs, spans=tried["span"][[index]]), tried, index)

    def refit_on_design(self, design: Design) -> Self:
        return replace(self.solve(design, self.spec.restrict_to_rule()), spec=self.spec)

    @property
    def method(self) -> Loess:
        assert isinstance(self.spec.method, Loess)
        return self.spec.method

    @property
    def span(self) -> float:
        return float(self.tried["span"][self.index])

    @property
    def degree(self) -> int:
        return self.method.degree

    @property
    def tolerance(self) -> float:
        """The bound on the error of an interpolated fit, in residual sds; 0 for exact fits."""
        return self.method.tolerance

    @property
    def df(self) -> float:
        """The trace of the smoother."""
        return float(self.table["df"][self.index])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each span that was tried."""
        columns = self.tried
        if "df" not in columns:
            with execution_context():
                columns = columns | spans.compute_criteria(
                    self.selected_model.surface, columns["span"]
                )
        return pd.DataFrame({name: columns[name] for name in _TABLE_COLUMNS if name in columns})

    @cached_property
    def sigma(self) -> float:  # type: ignore[override]
        """The estimated sd of an error at weight 1; NaN if the fit passes through every row."""
        with execution_context():
            return spans.estimate_residual_sd(self.selected_model.surface, self.span)

    def describe(self) -> display.Summary:
        tried, rule, notes = self.tried["span"], self.spec.rule.name, []
        choice = f"Degree {self.degree}, span {display.format_cell(self.span)}"
        if rule in SPAN_RULES:
            choice += f", chosen from {len(tried)} by {SPAN_RULES[rule]}"
            if rule == "cv":
                choice += f" ({self.spec.cv})"
            if len(tried) > 2 and self.span in (tried.min(), tried.max()):
                end = "smallest" if self.span == tried.min() else "largest"
                notes.append(f"The best span is the {end} that was tried.")
        if self.selected_model.surface.is_interpolated(self.span):
            notes.append(
                f"Fits are interpolated, to within {self.tolerance:g} residual sd of the exact "
                "ones; `tolerance=0` gives those."
            )
        row = self.table.iloc[self.index, 1:].to_dict()
        facts = [*display.describe_data(self.design), f"{choice}.", display.format_statistics(row)]
        table = self.table if len(self.method.spans) > 1 else None
        return display.Summary(display.format_title("loess", self.design), facts, table, notes)
