"""Exact penalized paths for every family, on dense, sparse or summarized data.

`leanfit.solvers.dispatch` chooses among these solvers, and docs/solvers.md describes them.
"""

lazy from leanfit.penalties import ElasticNetPenalty as Penalty
lazy from leanfit.solvers.dispatch import solve_penalized_path

__all__ = ["Penalty", "solve_penalized_path"]
