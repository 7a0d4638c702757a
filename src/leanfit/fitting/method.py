"""The contract between a method and the shared cross-validation, selection, saving and plots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from leanfit.data.column_groups import ColumnGroups
from leanfit.data.layout import Layout
from leanfit.families import GAUSSIAN, Family
from leanfit.runtime.arrays import Array, Matrix
from leanfit.solvers.coefficients import Coefficients
from leanfit.solvers.fold_stack import FoldStack
from leanfit.solvers.sample import Sample

# From row indices to their held-out residuals, rows by candidates; NaN where a refit is needed.
type LooResidualFunction = Callable[[Array], Array]


class ModelSet(Protocol):
    """Several models that predict together, as `Coefficients` do."""

    def predict(self, X: Matrix, rows: Array | None = None) -> Array: ...


@dataclass(frozen=True, eq=False)
class Candidates[Models: ModelSet = Coefficients]:
    """The models that a method offers on one sample."""

    coefs: Models
    # The method's columns of the table: its hyperparameters, and others such as `terms`. A `size`
    # or `rss` here replaces the one computed from `coefs`.
    columns: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # sentences that the printed result must show
    # Further attributes of the Path, such as `optimal`. A function is called with the Design.
    details: Mapping[str, Any] = field(default_factory=dict)
    plan: Any = None  # solver state that the method's own functions need later

    @property
    def sizes(self: Candidates[Coefficients]) -> Array:
        if "size" in self.columns:
            return np.asarray(self.columns["size"])
        return np.asarray(self.coefs.is_nonzero.sum(axis=1))


class Method[Models: ModelSet = Coefficients](ABC):
    """A frozen dataclass of settings. Only `solve` and `fix_hyperparameters` are required."""

    name: str  # as printed: "lasso", "best subsets"
    family: Family = GAUSSIAN

    @property
    def supports_outputs(self) -> bool:
        """Whether it can fit several classes or responses."""
        return False

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The columns that identify a candidate. The last one runs along the path, and each
        combination of the others is one curve. With none, the path runs by model size.
        """
        return ()

    @property
    def is_selective(self) -> bool:
        """Whether the response shapes the model, so that ordinary p-values would be wrong."""
        return True

    @property
    def selects_columns(self) -> bool:
        """Whether the response decides which columns are in the model; inference allows for it."""
        return self.is_selective

    @property
    def has_inner_cv(self) -> bool:
        """Whether `solve` cross-validates over the sample's own parts."""
        return False

    @property
    def uses_moments(self) -> bool:
        """Whether the moments of a tall sample are all that `solve` reads."""
        return self.family.is_least_squares

    @abstractmethod
    def solve(self, sample: Sample, layout: Layout) -> Candidates[Models]:
        """The candidates on all the rows."""

    def solve_fold(self, sample: Sample, layout: Layout, full: Candidates[Models]) -> Models:
        """The counterpart, on a training fold, of each of `full`'s candidates, in their order.

        The default suits a method whose candidates are fixed by its settings.
        """
        return self.solve(sample, layout).coefs

    def can_solve_stack(self, layout: Layout, full: Candidates[Models]) -> bool:
        """Whether `solve_stack` applies to these candidates."""
        return False

    def solve_stack(
        self, stack: FoldStack, layout: Layout, full: Candidates[Models]
    ) -> Array | None:
        """The slopes (folds, candidates, p) of `solve_fold` on all folds at once, if possible."""
        return None

    @abstractmethod
    def fix_hyperparameters(self, candidates: Candidates[Models], index: int) -> Method[Models]:
        """The method whose only candidate is this one: its λ, its columns or its components."""

    def restrict_grid(self, setting: str, value: Any) -> Self:
        """A method that need only offer the candidates with this size or hyperparameter value."""
        return self

    def extend_grid(self, full: Candidates[Models], cv_error: Array) -> Self | None:
        """A method with more candidates, if cross-validation shows that these end too soon."""
        return None

    def describe_cv_optimum(self, full: Candidates[Models], cv_error: Array) -> tuple[str, ...]:
        """Notes on the position of the least `cv_error`, such as at the edge of a given grid."""
        return ()

    def compute_df(
        self, sample: Sample, layout: Layout, candidates: Candidates, rows: Array
    ) -> Array:
        """These candidates' effective degrees of freedom besides the intercept."""
        return candidates.sizes[rows] * float(self.family.count_free_outputs(sample.output_shape))

    def compute_diagnostics(self, sample: Sample, candidates: Candidates) -> dict[str, Array]:
        """Further columns of the table, which are computed only when it is read."""
        return {}

    def get_column_groups(self, layout: Layout) -> ColumnGroups | None:
        """The sets of columns that are penalized as one, which the path plot draws as one."""
        return None

    def rank_complexity(self, candidates: Candidates) -> Array:
        """The order for ties and the one-standard-error rule: the lowest value is the simplest."""
        return candidates.sizes

    def make_loo_function(
        self, sample: Sample, layout: Layout, full: Candidates[Models]
    ) -> LooResidualFunction | None:
        """The leave-one-out residuals in closed form, if the method has one."""
        return None

    def get_ridge_diagonal(self, layout: Layout, weight: Array, sd: Array) -> Array | None:
        """If the only candidate minimizes RSS + Σ d b², then d, for samples with these total
        weights (samples,) and sds (samples, p + 1). Many refits then run as one batch.
        """
        return None
