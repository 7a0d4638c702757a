"""Penalties on the coefficients. One penalty is one file."""

from leanfit.errors import check_choice
from leanfit.penalties.base import Penalty
from leanfit.penalties.concave import ConcavePenalty, MinimaxConcavePenalty, ScadPenalty
from leanfit.penalties.elastic_net import ElasticNetPenalty

__all__ = [
    "PENALTIES",
    "ConcavePenalty",
    "ElasticNetPenalty",
    "Penalty",
    "get_penalty",
    "register_penalty",
]

PENALTIES: dict[str, type[Penalty]] = {}


def register_penalty(penalty_type: type[Penalty]) -> None:
    """Make `penalty_type.name` a valid value of `penalty=`."""
    PENALTIES[penalty_type.name] = penalty_type


def get_penalty(name: str) -> type[Penalty]:
    return PENALTIES[check_choice("penalty", name, PENALTIES)]


register_penalty(ElasticNetPenalty)
register_penalty(MinimaxConcavePenalty)
register_penalty(ScadPenalty)
