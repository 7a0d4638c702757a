"""The choice of solver for a penalized problem. docs/solvers.md describes the solvers."""

import numpy as np
from scipy import sparse

from leanfit.errors import InputError
from leanfit.families import Family
from leanfit.penalties import ElasticNetPenalty, Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.closed_form import ClosedFormRidgeSolver
from leanfit.solvers.penalized.gram import GramSolver
from leanfit.solvers.penalized.sparse import estimate_sweep_cost
from leanfit.solvers.ridge import has_closed_form
from leanfit.solvers.sample import Sample
lazy from leanfit.solvers.grouped.path import GroupSolver
lazy from leanfit.solvers.penalized.krylov import solve_in_krylov_space
lazy from leanfit.solvers.penalized.multi_output import MultiOutputGramSolver, MultiOutputSolver
lazy from leanfit.solvers.penalized.proximal import ProximalSolver
lazy from leanfit.solvers.penalized.row_space import solve_in_row_space
lazy from leanfit.solvers.penalized.survival import DenseSurvivalSolver
lazy from leanfit.solvers.penalized.working_set import WorkingSetSolver

ROW_SPACE_MAX_COST_RATIO = 30_000  # n³ over a sweep's cost, where coordinate descent breaks even


def choose_solver(
    sample: Sample, family: Family, penalty: Penalty, *, prefer_gram: bool = False
) -> PathSolver:
    """The solver of the first rule that applies.

    With `prefer_gram`, squared error uses the Gram matrix even if the sample is not tall.
    """
    uses_gram = family.is_least_squares and (sample.is_tall or prefer_gram)
    if sample.output_shape:
        return _choose_multi_output_solver(sample, family, penalty, uses_gram)
    default_solver: type[GramSolver | WorkingSetSolver]
    default_solver = GramSolver if uses_gram else WorkingSetSolver
    if penalty.acts_on_norms:
        return GroupSolver(default_solver(sample, family, penalty))
    if not isinstance(penalty, ElasticNetPenalty):
        return ProximalSolver(default_solver(sample, family, penalty))
    if family.is_survival and not sparse.issparse(sample.data.X):
        default_solver = DenseSurvivalSolver
    if penalty.l1.any():
        return default_solver(sample, family, penalty)

    # Ridge. Its special solvers exclude bounds, and all but one exclude unpenalized columns.
    is_included = penalty.lower < penalty.upper
    is_penalized = is_included & (penalty.l2 > 0)
    is_bounded = np.isfinite(penalty.lower) | np.isfinite(penalty.upper)
    if (is_penalized & is_bounded).any():
        return default_solver(sample, family, penalty)
    if family.is_least_squares and np.array_equal(is_penalized, is_included):
        if has_closed_form(sample):
            return ClosedFormRidgeSolver(sample, family, penalty)
        if not uses_gram:
            return WorkingSetSolver(sample, family, penalty, solve_in_krylov_space)
    if not uses_gram and _is_row_space_cheaper(sample, penalty):
        return WorkingSetSolver(sample, family, penalty, solve_in_row_space)
    return default_solver(sample, family, penalty)


def _is_row_space_cheaper(sample: Sample, penalty: Penalty) -> bool:
    if penalty.l1.any() or np.count_nonzero(penalty.l2[penalty.lower < penalty.upper]) <= sample.n:
        return False
    X = sample.data.X
    max_cost = ROW_SPACE_MAX_COST_RATIO * estimate_sweep_cost(sample.n, sample.p, X.size)
    return not sparse.issparse(X) or sample.n**3 < max_cost


def _choose_multi_output_solver(
    sample: Sample, family: Family, penalty: Penalty, uses_gram: bool
) -> PathSolver:
    if not isinstance(penalty, ElasticNetPenalty):
        raise InputError(
            f"The {penalty.name} penalty is not defined for several classes or responses. Use the "
            "lasso or the elastic net on single columns."
        )
    if penalty.groups is not None:
        raise InputError(
            "The group lasso is not available for several classes or responses. Use `by='column'` "
            "without `column_groups=`."
        )
    is_included = penalty.lower < penalty.upper
    if np.isfinite([penalty.lower[is_included], penalty.upper[is_included]]).any():
        raise InputError("`lower=` and `upper=` are not defined for several classes or responses.")
    if uses_gram:
        return MultiOutputGramSolver(sample, family, penalty)
    batch_solver = solve_in_row_space if _is_row_space_cheaper(sample, penalty) else None
    return MultiOutputSolver(sample, family, penalty, batch_solver)


def solve_penalized_path(
    sample: Sample, family: Family, penalty: Penalty, lams: Array, *, may_stop: bool = False
) -> PathSolution:
    """`PathSolver.solve_path`, for a caller that solves only once."""
    return choose_solver(sample, family, penalty).solve_path(lams, may_stop)
