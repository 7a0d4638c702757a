"""How well a model, with all that went into choosing it, predicts rows it has not seen."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from leanfit.data.design import Design
from leanfit.data.folds import CVRepeat, Folds
from leanfit.errors import InputError
from leanfit.families.scorers import RowScorer, Scorer, sum_outputs
from leanfit.fitting import display
from leanfit.fitting.classification import ClassPredictions
from leanfit.fitting.model import Model
from leanfit.fitting.plot_options import AxesTarget, PlotResult, plot_method, select_given_options
from leanfit.fitting.scoring import FoldLosses, average_repeats, jackknife_holdout, score_folds
from leanfit.runtime.arrays import Array
from leanfit.validation.held_out import predict_held_out
lazy from leanfit.plots.classification import plot_class_predictions

_UNADJUSTED_NOTE = (
    "There is no adjusted error: its correction needs test rows that are a random sample of the "
    "rows, which splits in time order or listed splits do not give."
)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(display.Printable):
    error: float
    adjusted: float  # corrected for training on fewer than all the rows; NaN where `notes` says so
    se: float
    r2: float  # out of sample, by squared error on the response's scale for every family
    deviance_explained: float  # the same share by the family's deviance
    predictions: Array  # held out, one for each row given, averaged over repeats; NaN if untested
    held_out_eta: Array  # (repeats, rows of the folds[, outputs]); 0 where a row was not tested
    fold_losses: list[FoldLosses]  # of each repeat
    scorer: Scorer
    folds: Folds
    model: Model  # fitted to all the rows
    notes: tuple[str, ...] = ()
    class_predictions: ClassPredictions | None = None

    @property
    def errors(self) -> Array:
        """The error of each repeat."""
        return np.array([total @ mean[:, 0] / total.sum() for mean, total in self.fold_losses])

    @property
    def n_dropped(self) -> int:
        return self.model.n_dropped

    def _get_class_predictions(self) -> ClassPredictions:
        if self.class_predictions is None:
            raise InputError(
                "ROC curves, calibration curves and confusion tables need classes, which the "
                f"{self.model.family} family does not have. Fit with `family='binomial'`."
            )
        return self.class_predictions

    def compute_roc_curve(self) -> pd.DataFrame:
        """The ROC curve of the held-out probabilities, pooled over folds and repeats.

        Returns
        -------
        DataFrame
            `class`, `threshold`, `false_positive_rate` and `true_positive_rate`, for the event or,
            with more than two classes, for each class against the rest.

        Examples
        --------
        >>> fit = lf.fit_glm("Student ~ Balance", lf.datasets.load("credit"), family="binomial")
        >>> float(lf.cross_validate(fit, cv=5).compute_roc_curve()["true_positive_rate"].max())
        1.0
        """
        return self._get_class_predictions().compute_roc_curve()

    def compute_calibration_curve(self, bin_count: int = 10) -> pd.DataFrame:
        """The observed proportions in quantile bins of the held-out probabilities.

        Parameters
        ----------
        bin_count : int, default 10
            The largest number of bins. Equal probabilities share a bin.

        Returns
        -------
        DataFrame
            `class`, `predicted`, `observed`, Wilson's 95% limits `lower` and `upper`, and `n`.

        Examples
        --------
        >>> fit = lf.fit_glm("Student ~ Balance", lf.datasets.load("credit"), family="binomial")
        >>> len(lf.cross_validate(fit, cv=5).compute_calibration_curve(4))
        4
        """
        return self._get_class_predictions().compute_calibration_curve(bin_count)

    def compute_confusion_table(self, threshold: float | None = None) -> pd.DataFrame:
        """Weighted counts of held-out rows, averaged over repeats.

        Parameters
        ----------
        threshold : float, optional
            With two classes, the least probability at which the event is predicted. By default
            the most probable class is.

        Returns
        -------
        DataFrame
            Observed classes in the rows, and predicted ones in the columns.

        Examples
        --------
        >>> fit = lf.fit_glm("Student ~ Balance", lf.datasets.load("credit"), family="binomial")
        >>> lf.cross_validate(fit, cv=5).compute_confusion_table(0.2).sum(axis=1).tolist()
        [360.0, 40.0]
        """
        return self._get_class_predictions().compute_confusion_table(threshold)

    @plot_method
    def plot(
        self,
        kind: str = "roc",
        *,
        bin_count: int | None = None,
        threshold: float | None = None,
        ax: AxesTarget = None,
    ) -> PlotResult:
        """Draw the held-out probabilities of classes.

        Parameters
        ----------
        kind : {"roc", "calibration", "confusion"}, default "roc"
            What to draw.

        Returns
        -------
        Axes, or an array of them for a plot with panels

        Examples
        --------
        >>> mroz = lf.datasets.load("mroz")
        >>> fit = lf.fit_glm("lfp ~ k5 + age", mroz, family="binomial")
        >>> ax = lf.cross_validate(fit, mroz).plot("calibration", bin_count=5)
        """
        options = select_given_options(CrossValidation.plot, locals())
        return plot_class_predictions(self._get_class_predictions(), kind, **options)

    def describe(self) -> display.Summary:
        design = self.model.design
        values = {"error": self.error, "adjusted": self.adjusted, "se": self.se, "r2": self.r2}
        if not design.family.is_least_squares:
            values["deviance_explained"] = self.deviance_explained
        facts = [
            *display.describe_data(design),
            f"Error is measured by {self.scorer.label} over {self.folds}.",
            display.format_statistics(values),
        ]
        title = display.format_title("cross-validation", design)
        table = None
        if self.class_predictions is not None:
            table = self.compute_confusion_table().add_prefix("predicted ")
            table = table.add_prefix("observed ", axis=0)
        return display.Summary(title, facts, table, self.notes)


def evaluate_model(
    model: Model, folds: Folds, repeats: list[CVRepeat], scorer: Scorer, weights: Array
) -> CrossValidation:
    """`repeats` come from `design.draw_repeats(folds)`, and `weights` are those of the scoring."""
    design, family = model.design.expand_frequencies(folds), model.design.family
    weights = weights if design is model.design else design.weights
    held_out = predict_held_out(model, design, repeats, scorer, weights)
    fold_indices = np.array([repeat.fold_indices for repeat in repeats])
    is_tested = fold_indices >= 0
    eta, test_weights = held_out.eta, weights * is_tested
    eta[~is_tested] = 0

    # Number the folds straight through the repeats, so that one pass totals them all.
    starts = np.cumsum([0] + [repeat.k for repeat in repeats])
    fold_ids, row_weights = (fold_indices + starts[:-1, None])[is_tested], test_weights[is_tested]
    totals = np.bincount(fold_ids, row_weights)
    fold_losses: list[FoldLosses]
    if family.is_survival:
        parts = np.split(held_out.split_scores, starts[1:-1])
        fold_losses = [(part[:, :1], part[:, 1]) for part in parts]
        for index, repeat in enumerate(repeats):
            if repeat.k == 1:
                rows = repeat.test_rows[0]
                fold_losses[index] = jackknife_holdout(
                    fold_losses[index],
                    design.rows,
                    rows,
                    scorer,
                    eta[index, rows, None],
                    weights[rows],
                )
    elif not isinstance(scorer, RowScorer) or any(repeat.k == 1 for repeat in repeats):
        fold_losses = [
            score_folds(repeat, design.rows, scorer, design.y, values[:, None], weights)
            for repeat, values in zip(repeats, eta, strict=True)
        ]
    else:
        losses = scorer.score_rows(design.y, eta.swapaxes(0, 1)).T[is_tested]
        means = (np.bincount(fold_ids, row_weights * losses) / totals)[:, None]
        fold_losses = [(means[a:b], totals[a:b]) for a, b in pairwise(starts)]
    scores = average_repeats(fold_losses)
    error = float(scores.error[0])
    apparent = scorer.score_fold(design.y, model.predict_design(design)[:, None], weights)[0]
    adjusted = float(error + apparent - totals @ held_out.full_losses / totals.sum())
    is_exchangeable = design.times is None and (
        folds.is_random or all(repeat.train_rows is None for repeat in repeats)
    )
    y, mean = design.y, family.apply_inverse_link(eta)
    if family.is_survival:
        deviances, null_deviances = held_out.split_scores.T[2:]
        r2, explained = np.nan, _compute_explained_share(deviances, null_deviances, np.ones(1))
    else:
        null_mean = y[0] + np.average(y - y[0], axis=0, weights=weights)  # exact for a constant y
        null_eta = np.broadcast_to(family.apply_link(null_mean), eta.shape)
        deviance = family.compute_unit_deviance
        r2 = _compute_explained_share((y - mean) ** 2, (y - null_mean)[None] ** 2, test_weights)
        explained = _compute_explained_share(deviance(y, eta), deviance(y, null_eta), test_weights)
    return CrossValidation(
        error=error,
        adjusted=adjusted if is_exchangeable else np.nan,
        se=float(scores.se[0]),
        r2=r2,
        deviance_explained=explained,
        predictions=_average_by_input_row(design, mean, test_weights),
        held_out_eta=eta,
        fold_losses=fold_losses,
        scorer=scorer,
        folds=folds,
        model=model,
        notes=() if is_exchangeable else (_UNADJUSTED_NOTE,),
        class_predictions=_collect_class_predictions(design, mean, test_weights),
    )


def _collect_class_predictions(
    design: Design, means: Array, test_weights: Array
) -> ClassPredictions | None:
    if not design.family.is_categorical:
        return None
    frequencies = np.ones(design.n) if design.rows.frequencies is None else design.rows.frequencies
    if design.trial_counts is not None:
        frequencies = frequencies * design.trial_counts
    is_tested = test_weights.any(axis=0)
    scale = frequencies[is_tested].sum() / test_weights.max(axis=0).sum()
    classes = design.encoding.class_labels or ("failure", "success")
    return ClassPredictions(classes, design.y, means, test_weights * scale, frequencies)


def _compute_explained_share(losses: Array, null_losses: Array, test_weights: Array) -> float:
    total = (test_weights * sum_outputs(null_losses)).sum()
    return float(1 - (test_weights * sum_outputs(losses)).sum() / total) if total else np.nan


def _average_by_input_row(design: Design, values: Array, test_weights: Array) -> Array:
    """Average (repeats, rows[, outputs]) over the repeats and over the copies of each input row."""
    totals = np.bincount(design.positions, test_weights.sum(axis=0), design.source.input_row_count)
    sums = np.zeros((len(totals), *values.shape[2:]))
    np.add.at(sums, design.positions, np.einsum("ri...,ri->i...", values, test_weights))
    return np.asarray(sums.T / np.where(totals, totals, np.nan)).T
