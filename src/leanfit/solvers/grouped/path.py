"""The solver of group and concave penalties, and the rules that end its path."""

from collections.abc import Iterable, Iterator

import numpy as np

from leanfit.errors import ConvergenceError
from leanfit.penalties.base import Penalty
from leanfit.runtime.arrays import Array
from leanfit.solvers.coefficients import stack_coefficients
from leanfit.solvers.grouped.basis import build_basis
from leanfit.solvers.grouped.continuation import Continuation, Segment, count_leading
from leanfit.solvers.grouped.likelihood import get_separated_deviance
from leanfit.solvers.grouped.working_sets import BlockProblem
from leanfit.solvers.penalized.base import PathSolution, PathSolver
from leanfit.solvers.penalized.gram import GramSolver
from leanfit.solvers.penalized.problem import StandardizedProblem
from leanfit.solvers.penalized.working_set import PathSegment, WorkingSetSolver

NO_FIXED_POINT = "near saturation, scaling the penalty by the loss's curvature did not converge"


class GroupSolver(PathSolver):
    """`base` solves the problems in which the penalty has no part: λ = ∞, λ = 0 and refits."""

    def __init__(self, base: GramSolver | WorkingSetSolver) -> None:
        super().__init__(base.sample, base.family, base.penalty)
        self.base, self.problem, self.blocks = base, base.problem, BlockProblem(base)
        self.basis = self.blocks.basis

    def compute_null_gradient(self) -> Array:
        base = self.base
        if isinstance(base, GramSolver):
            return base.compute_null_gradient()
        residuals, columns = base.null_model.residuals, np.arange(self.sample.p)
        return np.asarray(base.columns.compute_exact_gradients(residuals, columns)[0])

    def compute_lam_max(self, penalty: Penalty | None = None) -> float:
        l1 = self.basis.penalty.l1
        if penalty is not None:
            other = StandardizedProblem(self.sample, self.family, penalty)
            l1 = build_basis(other).penalty.l1
        if penalty is None and self.blocks.null_screening:
            norms = np.abs(self.blocks.null_screening.neg_gradients)
        else:
            gradient = np.append(self.compute_null_gradient(), 0.0)[self.basis.columns]
            norms = self.basis.compute_norms(gradient[:, None])[:, 0]
        can_enter = (l1 > 0) & (norms > 1e-12 * self.problem.gradient_scale)
        return float((norms[can_enter] / l1[can_enter]).max(initial=0))

    def refit_support(self, columns: Array, start: Array) -> Array | None:
        return self.base.refit_support(columns, start)

    def solve_lams(self, lams: Array, may_stop: bool) -> PathSolution:
        grid = self.compute_lam_max(), self.get_default_lam_ratio()
        segments = Continuation(self.blocks).iterate_segments(lams[lams > 0], *grid)
        if isinstance(self.base, WorkingSetSolver):
            return self.base.collect_path(
                self._convert_segments(segments, lams), len(lams), may_stop
            )
        parts = [
            self.problem.unstandardize_coefs(basis.expand_coefs(coefs), basis.columns)
            for basis, coefs in segments
        ]
        return PathSolution(stack_coefficients(parts))

    def _convert_segments(self, segments: Iterable[Segment], lams: Array) -> Iterator[PathSegment]:
        """To their nonzero columns. A concave penalty ends the path by failing or separating."""
        base = self.base
        assert isinstance(base, WorkingSetSolver)
        # Separation ends any grid, because smaller λ values are very slow.
        floor = get_separated_deviance(base) if self.blocks.can_fail else 0.0
        for index, (basis, coordinates) in enumerate(segments):
            count = count_leading(~np.isnan(coordinates).any(axis=1))
            reason = NO_FIXED_POINT if count < len(coordinates) else None
            if not index and not count:
                raise ConvergenceError(
                    f"No solution was found at lam = {lams[0]:.3g}: {reason}. Raise `lam=` or "
                    "`concavity=`."
                )
            coefs = basis.expand_coefs(coordinates[:count])
            is_used = coefs.any(axis=0) | (basis.columns == self.sample.p)
            columns, coefs, block = basis.columns[is_used], coefs.compress(is_used, axis=1), None
            if floor and count:
                block = base.columns.load_block(columns)
                last = count_leading(base.loss.compute_deviances(block, coefs) >= floor)
                if last < count:
                    coefs, reason = coefs[: last + 1], self.family.separation_message
            yield PathSegment(columns, coefs, block, reason)
