"""A method's candidate models on one design, with their criteria and cross-validated scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from leanfit.data.building import build_held_out_design
from leanfit.data.design import Design
from leanfit.data.types import LabeledData
from leanfit.families.scorers import make_scorer
from leanfit.fitting import criteria
from leanfit.fitting.method import Candidates
from leanfit.fitting.model import TrainedPredictor
from leanfit.fitting.outputs import check_single_output
from leanfit.fitting.scoring import CVScores, make_splits, score_sample, solve_and_score
from leanfit.fitting.spec import FitSpec
from leanfit.fitting.survival import center_coefficients
from leanfit.runtime.arrays import Array, Matrix
from leanfit.runtime.threads import execution_context


@dataclass(frozen=True, eq=False, repr=False)
class CandidatePath(TrainedPredictor):
    design: Design
    spec: FitSpec
    candidates: Candidates
    cv: CVScores | None = None

    @classmethod
    def solve(cls, design: Design, spec: FitSpec, needs_scores: bool = True) -> Self:
        """Run the method, and its cross-validation if there are folds and `needs_scores`."""
        method, layout = spec.method, design.layout
        if not method.supports_outputs:
            check_single_output(design, method.name)
        if design.family.parameters:  # the design has those that scoring uses
            spec = replace(spec, scorer=replace(spec.scorer, family=design.family))
        if spec.cv is None:
            solved = design.expand_frequencies() if method.has_inner_cv else design
            return cls(design, spec, method.solve(solved.sample, layout))
        expanded, repeats = design.expand_frequencies(spec.cv), design.draw_repeats(spec.cv)
        whole, splits = make_splits(expanded, repeats, method.uses_moments)
        if expanded is design:
            design = design.with_sample(whole)
        if not needs_scores:
            return cls(design, spec, method.solve(whole, layout))
        return cls(design, spec, *solve_and_score(method, whole, layout, splits, spec.scorer))

    def __len__(self) -> int:
        return len(self.candidates.coefs)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the method reports about this path, such as why it ended early."""
        return self.candidates.notes

    @property
    def is_underdetermined(self) -> bool:
        """Whether the columns can fit any response, so that training fit proves nothing."""
        sample = self.design.sample
        return sample.p + sample.intercept >= sample.observation_count

    def get_values(self, setting: str) -> Array:
        """Each candidate's "index", "size" or value of a hyperparameter."""
        if setting == "index":
            return np.arange(len(self))
        if setting == "size":
            return self.candidates.sizes
        return np.asarray(self.candidates.columns[setting])

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each candidate."""
        columns = dict(self.candidates.columns)
        hyperparameters = {name: columns.pop(name) for name in self.spec.method.hyperparameters}
        scores = {"cv_error": self.cv.error, "cv_se": self.cv.se} if self.cv else {}
        with execution_context():
            columns |= self.spec.method.compute_diagnostics(self.design.sample, self.candidates)
            return pd.DataFrame(hyperparameters | self.criteria | scores | columns)

    @cached_property
    def criteria(self) -> dict[str, Array]:
        return self.compute_criteria(np.arange(len(self)))

    @cached_property
    def training_loss(self) -> Array:
        """Each candidate's RSS or deviance."""
        if "rss" in self.candidates.columns:
            return np.asarray(self.candidates.columns["rss"], float)
        sample, scorer = self.design.sample, make_scorer(None, self.design.family)
        losses, _ = score_sample(sample, self.candidates.coefs, scorer)
        return np.asarray(losses[0] * sample.total_weight)

    @cached_property
    def variance(self) -> float:
        """s², from `sigma` or the full model."""
        if self.spec.sigma is None:
            return criteria.estimate_full_model_variance(self.design.sample)
        return self.spec.sigma**2

    def compute_criteria(self, rows: Array) -> dict[str, Array]:
        with execution_context():
            self.design.check_unchanged()
            sample, family, loss = self.design.sample, self.design.family, self.training_loss[rows]
            df = self.spec.method.compute_df(sample, self.design.layout, self.candidates, rows)
            sizes, sigma = self.candidates.sizes[rows], self.spec.sigma
            if family.is_least_squares:
                values = criteria.compute_rss_criteria(
                    sample, loss, df, sizes, self.variance, sigma
                )
            else:
                if family.parameters:
                    coefs = self.candidates.coefs.take(rows)
                    family, loss = criteria.fit_family_parameters(sample, family, coefs)
                values = criteria.compute_deviance_criteria(
                    sample, family, loss, df, sizes, self.spec.method.is_selective
                )
        return {"size": sizes, "df": df} | values

    def validation_error(self, data: LabeledData) -> Array:
        """Each candidate's mean loss on held-out data.

        Parameters
        ----------
        data : table or (X, y)
            Held-out rows with their response.

        Returns
        -------
        ndarray of shape (candidates,)

        Examples
        --------
        >>> credit = lf.datasets.load("credit")
        >>> lf.lasso("Balance ~ .", credit[:300], n_lam=5).validation_error(credit[300:]).shape
        (5,)
        """
        with execution_context():
            test = build_held_out_design(self.design, data).sample
            losses, _ = score_sample(test, self.candidates.coefs, self.spec.scorer)
        return np.asarray(losses[0])

    @property
    def used_columns(self) -> Array:
        return self.candidates.coefs.drop_zero_columns().support

    def compute_linear_predictor(self, X: Matrix) -> Array:
        return self.portable_function(X)

    @property
    def portable_function(self) -> Callable[[Matrix], Array]:
        return center_coefficients(self.design, self.candidates.coefs).predict
