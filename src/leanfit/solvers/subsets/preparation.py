"""Preprocessing for an exact search: remove the columns that no best model can contain."""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.runtime.kernels import non_allocating_kernel
from leanfit.solvers.least_squares import solve_least_squares
from leanfit.solvers.sample import Sample
from leanfit.solvers.subsets.householder import QRWorkspace, ScaledColumns, factorize_columns
from leanfit.solvers.subsets.problem import SubsetProblem, TermStructure


def prepare_problem(
    sample: Sample, structure: TermStructure, best_only: bool = False
) -> tuple[SubsetProblem, int]:
    """The reduced problem, and an upper bound on the model size.

    With `best_only`, columns that can at most tie for the best model are removed too.
    """
    problem = _triangularize_problem(SubsetProblem(sample, structure))
    columns = problem.columns
    independent = columns.is_triangular and problem.p <= columns.max_rank
    if independent and (np.abs(columns.values.diagonal()[: problem.p]) > columns.max_noise).all():
        return problem, problem.p

    column_filter = _ColumnFilter(problem)
    column_filter.drop_dependent_columns()
    if best_only:
        column_filter.drop_proportional_columns()
    if not column_filter.kept.all():
        usable = np.zeros(sample.p, bool)
        usable[problem.sample_columns[column_filter.kept]] = True
        problem = _triangularize_problem(SubsetProblem(sample, structure, usable))
    rank = solve_least_squares(sample).rank if problem.columns.is_triangular else columns.max_rank
    return problem, min(rank, problem.p)


def _triangularize_problem(problem: SubsetProblem) -> SubsetProblem:
    problem.columns = problem.columns.to_triangular()
    return problem


@non_allocating_kernel
def _factorize_columns(columns: ScaledColumns, qr: QRWorkspace, count: int) -> int:
    return factorize_columns(columns, qr, count, count)


class _ColumnFilter:
    def __init__(self, problem: SubsetProblem) -> None:
        self.problem, self.qr = problem, QRWorkspace.create_empty(problem.columns)
        self.kept = np.ones(problem.p, bool)
        terms = problem.terms
        self.is_compound = (np.diff(terms.starts) > 1) | (np.diff(terms.parent_starts) > 0)

    def drop_dependent_columns(self) -> None:
        """Drop a term's columns that depend on its own, its parents' and the forced columns.

        An interaction with an empty cell can then still enter.
        """
        terms, forced = self.problem.terms, self.problem.structure.forced_count
        forced_columns = np.arange(self.problem.forced_size)
        self._drop_dependent(forced_columns, 0)
        for term in np.flatnonzero(self.is_compound[forced:]) + forced:
            parents = terms.parents[terms.parent_starts[term] : terms.parent_starts[term + 1]]
            spans = [
                np.arange(terms.starts[part], terms.starts[part + 1])
                for part in (*np.sort(parents[parents >= forced]), term)
            ]
            self._drop_dependent(np.concatenate([forced_columns, *spans]), terms.starts[term])

    def drop_proportional_columns(self) -> None:
        """Drop each column that is a multiple of an earlier one, to which it loses every tie.

        Each such column would double the search.
        """
        terms, values = self.problem.terms, self.problem.columns.values
        is_simple = ~self.is_compound
        is_simple[terms.parents] = False
        columns = np.flatnonzero(is_simple[terms.term_indices] & self.kept)
        # Proportional unit columns have equal absolute projections, so they sort adjacently.
        direction = np.sin(1 + np.arange(values.shape[1]) ** 2)
        keys = np.abs(values @ direction)[columns]
        order = keys.argsort()
        is_close = np.diff(keys[order]) < 1e-9
        edges = np.flatnonzero(np.diff(is_close, prepend=False, append=False)).reshape(-1, 2)
        for start, stop in edges:
            first, *others = np.sort(columns[order[start : stop + 1]])
            for other in others:
                self._drop_dependent(np.array([first, other]), other)

    def _drop_dependent(self, column_indices: Array, start: int) -> None:
        """Drop those of `column_indices` from `start` on that depend on earlier ones."""
        column_indices = column_indices[self.kept[column_indices]]
        count = len(column_indices)
        self.qr.column_indices[:count] = column_indices
        rank = _factorize_columns(self.problem.columns, self.qr, count)
        dependent = self.qr.column_indices[rank:count]
        self.kept[dependent[dependent >= start]] = False
