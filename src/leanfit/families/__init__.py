"""Response families and the scorers that judge their predictions. One family is one file."""

from leanfit.errors import check_choice
from leanfit.families.base import Family
from leanfit.families.binomial import Binomial
from leanfit.families.cox import Cox
from leanfit.families.gamma import Gamma
from leanfit.families.gaussian import Gaussian
from leanfit.families.multinomial import Multinomial
from leanfit.families.negative_binomial import NegativeBinomial
from leanfit.families.poisson import Poisson

__all__ = ["FAMILIES", "GAUSSIAN", "Family", "get_family", "register_family"]

GAUSSIAN = Gaussian()
FAMILIES: dict[str, Family] = {}


def register_family(family: Family) -> None:
    """Make `family.name` a valid value of `family=`, in fitting and in saved models."""
    FAMILIES[family.name] = family


def get_family(name: str, ties: str = "efron") -> Family:
    return FAMILIES[check_choice("family", name, FAMILIES)].with_ties(ties)


register_family(GAUSSIAN)
register_family(Binomial())
register_family(Poisson())
register_family(NegativeBinomial())
register_family(Gamma())
register_family(Multinomial())
register_family(Cox())
