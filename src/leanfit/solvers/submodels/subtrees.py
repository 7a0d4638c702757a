"""Rounds of compiled subtree searches, in the terms and deviances of `BranchAndBound`."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from leanfit.families.rational import RationalGradient
from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.submodels.dual_bounds import (
    RationalModel,
    expand_loss,
)
from leanfit.solvers.submodels.fitter import SubmodelFitter, WarmStart
from leanfit.solvers.submodels.subtree_kernel import (
    NodeList,
    allocate_expansion,
    allocate_nodes,
    search_subtree,
)
from leanfit.solvers.submodels.terms import TermNode, TermTable

_MAX_COLUMNS, _MAX_ENTRIES = 62, 2**22
_NODES_PER_ROUND = 32
_CALL_WORK = 2**30  # the nodes of one call, times their rows and columns squared


class SubtreeSearch:
    def __init__(self, fitter: SubmodelFitter, table: TermTable, form: RationalGradient) -> None:
        self.fitter, self.table, p, n = fitter, table, fitter.problem.p, len(fitter.y)
        columns = fitter.gather_columns(np.arange(p + 1))
        offset = np.zeros(n) if fitter.offset is None else fitter.offset
        self.model = RationalModel(form, columns, fitter.y, fitter.weights, offset)
        self.max_nodes = max(_CALL_WORK // (n * (p + 8) ** 2), 16)
        coefs = np.zeros((p + 1, 1))
        coefs[p] = fitter.null_start.coefs
        loss = expand_loss(self.model, np.array([p]), coefs, allocate_expansion(p + 1, n))
        self.constant = fitter.null_deviance - 2 * loss  # NaN if the kernel cannot be used
        self.slack = 1e5 * fitter.tolerance + 1e-11 * abs(self.constant)

    @staticmethod
    def accepts(fitter: SubmodelFitter) -> bool:
        p = fitter.problem.p
        return fitter.is_regular and p <= _MAX_COLUMNS and len(fitter.y) * p <= _MAX_ENTRIES

    def run_round(self, pending: list[TermNode], thresholds: dict[int, float]) -> None:
        """Replace the last nodes by what is left of them, ending with those that need a fit."""
        nodes = list[TermNode]()
        while pending and len(nodes) < _NODES_PER_ROUND and not pending[-1].needs_fit:
            nodes.append(pending.pop())
        limits = np.array(
            [thresholds.get(size, -np.inf) for size in range(self.fitter.problem.p + 2)]
        )
        limits = (limits + 2 * self.slack - self.constant) / 2
        results = parallel_map(partial(self._search_node, limits), nodes[::-1])
        pending += sorted(chain.from_iterable(results), key=lambda node: node.needs_fit)

    def _search_node(self, limits: Array, node: TermNode) -> list[TermNode]:
        fitter, p = self.fitter, self.fitter.problem.p
        stack, returned = allocate_nodes(p * p + 1, p + 1), allocate_nodes(self.max_nodes, p + 1)
        stack.masks[0] = [(1 << self.table.get_columns(terms)).sum() for terms in node[:2]]
        stack.bounds[0], stack.length[0] = (node.bound - self.constant) / 2, 1
        indices, coefs = node.start or fitter.null_start
        stack.starts[0, indices] = coefs
        expansion = allocate_expansion(p + 1, len(fitter.y))
        search_subtree(
            self.model, fitter.intercept_count, limits, self.max_nodes, stack, returned, expansion
        )
        share = node.share / max(int(stack.length[0]), 1)
        return [*self._list_nodes(stack, share, False), *self._list_nodes(returned, 0.0, True)]

    def _list_nodes(self, nodes: NodeList, share: float, needs_fit: bool) -> Iterator[TermNode]:
        terms, indices = self.fitter.problem.terms.term_indices, np.arange(nodes.starts.shape[1])
        for row in range(nodes.length[0]):
            fixed, free = (
                terms[(mask >> indices[:-1]) & 1 == 1].tolist() for mask in nodes.masks[row]
            )
            sizes = ((2 << len(free)) - 1) << len(fixed)
            bound = float(2 * nodes.bounds[row] + self.constant - self.slack)
            start = WarmStart(indices, nodes.starts[row].copy())
            yield TermNode(
                tuple(dict.fromkeys(fixed)), tuple(free), sizes, bound, start, share, needs_fit
            )
