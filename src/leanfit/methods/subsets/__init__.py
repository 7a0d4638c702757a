"""Subset selection: the best subsets of each size, and stepwise search."""

from leanfit.methods.subsets.best import BestSubsets
from leanfit.methods.subsets.stepwise import Stepwise

__all__ = ["BestSubsets", "Stepwise"]
