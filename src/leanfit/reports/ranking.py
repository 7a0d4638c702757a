"""The order of the methods, their ties, and the recommendation."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leanfit.data.folds import CVRepeat
from leanfit.errors import InputError
from leanfit.families.scorers import RowScorer, SurvivalScorer, make_scorer
from leanfit.results.fit import Fit
from leanfit.validation.comparison import Comparison
from leanfit.validation.cross_validation import CrossValidation

SCORE_HEADINGS = {
    "auc": "AUC",
    "concordance": "Concordance",
    "brier": "Brier score",
    "misclassification": "Error rate",
}
_MIN_DEVIANCE_GAIN = 2 * np.log(100)  # a high ratio, because it is the best of about ten
_TIE_TOLERANCE = 1e-20  # of the baseline's error, so that exact fits tie


@dataclass(frozen=True, eq=False)
class Ranking:
    comparison: Comparison
    baseline: str  # the name of the model without predictors
    repeats: list[CVRepeat]

    @property
    def fits(self) -> dict[str, Fit]:
        return self.comparison.models  # type: ignore[return-value]

    @cached_property
    def _scores(self) -> pd.DataFrame:
        results, fits = self.comparison.results.values(), self.fits.values()
        family, table = self.comparison.scorer.family, self.comparison.table
        if not family.is_least_squares:
            table["deviance_explained"] = [result.deviance_explained for result in results]
        for name in SCORE_HEADINGS:
            if name in family.scorer_names:
                table[name] = [_compute_score(result, self.repeats, name) for result in results]
        return table.assign(
            size=[len(fit.columns) for fit in fits], df=[float(fit.criteria["df"]) for fit in fits]
        ).sort_values("error", kind="stable")

    @cached_property
    def beats_baseline(self) -> bool:
        """Whether the best method's gain over the baseline is beyond noise.

        The gain must exceed two paired standard errors. With a heavy-tailed response one fold
        dominates those, so one suffices if the gain is twice the best's own standard error.
        A fit that is nearly constant can have a steady but negligible gain, so the held-out
        likelihood must improve too.
        """
        gain, paired_se = self._scores.loc[self.baseline, ["difference", "difference_se"]]
        margin = np.clip(2 * self._scores["se"].iloc[0], paired_se, 2 * paired_se)
        if not (gain > margin and self._scores["size"].any()):
            return False
        results, baseline = self.comparison.results, self.fits[self.baseline]
        null_share = results[self.baseline].deviance_explained
        share = max(result.deviance_explained for result in results.values())
        design, family = baseline.design, baseline.design.family
        if family.is_least_squares or family.has_dispersion:
            ratio = (1 - share) / (1 - null_share)
            return bool(ratio < np.exp(-_MIN_DEVIANCE_GAIN / design.observation_count))
        null_deviance = baseline.criteria["deviance"] / design.sample.mean_weight
        return bool((share - null_share) * null_deviance > _MIN_DEVIANCE_GAIN)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The methods from best to worst."""
        table = self._scores
        baseline, best = table.loc[self.baseline], table.iloc[0]
        excess = table["error"] - best["error"] - _TIE_TOLERANCE * abs(baseline["error"])
        is_near = excess <= best["se"]
        if self.beats_baseline:  # a weak signal leaves even the baseline within one se
            is_tied = is_near & (excess <= baseline["difference"] / 2)
        else:
            is_tied = is_near | (table["error"] <= baseline["error"])
        return table.assign(within_one_se=is_near, tied=is_tied)

    @cached_property
    def recommended(self) -> str:
        """Simplest means the fewest columns, then no tuning, then rounded degrees of freedom."""
        if not self.beats_baseline:
            return self.baseline
        tied = self.table[self.table["tied"]].round({"df": 0})
        tied["is_empty"] = tied["size"] == 0
        tied["is_tuned"] = [self.fits[name].spec.method.is_selective for name in tied.index]
        return str(tied.sort_values(["is_empty", "size", "is_tuned", "df", "error"]).index[0])

    @property
    def tied_names(self) -> list[str]:
        """The other methods that tie with the recommended one."""
        return [name for name in self.table.index[self.table["tied"]] if name != self.recommended]


def _compute_score(result: CrossValidation, repeats: list[CVRepeat], name: str) -> float:
    """The mean over the folds in which it is defined. Pooling would mix the folds' intercepts."""
    design = result.model.design.expand_frequencies(result.folds)
    scorer, losses, totals = make_scorer(name, design.family), [], []
    for repeat, eta in zip(repeats, result.held_out_eta, strict=True):
        for rows in repeat.test_rows:
            fold = design.y[rows], eta[rows][:, None], design.weights[rows]
            with suppress(InputError):  # AUC in a fold of one class
                if isinstance(scorer, SurvivalScorer):
                    loss, total = scorer.score_split(*fold, 0)
                    total *= fold[2].mean() ** 2  # pairs were counted at relative weights
                else:
                    loss, total = scorer.score_fold(*fold), fold[2].sum()
                losses.append(loss[0])
                totals.append(total)
    mean = float(np.average(losses, weights=totals)) if sum(totals) else np.nan
    return mean if isinstance(scorer, RowScorer) else 1 - mean
