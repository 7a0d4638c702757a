"""Small data sets for examples. CREDITS.md in this directory gives their sources."""

from importlib.resources import files

import pandas as pd

from leanfit.errors import check_choice

NAMES = (
    "ames", "birthwt", "credit", "ericksen", "glass", "hitters", "lung", "mroz", "permeability",
    "prestige",
)  # fmt: skip


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name : str
        "ames", "birthwt", "credit", "ericksen", "glass", "hitters", "lung", "mroz",
        "permeability" or "prestige".

    Returns
    -------
    pandas.DataFrame

    Examples
    --------
    >>> lf.datasets.load("hitters").shape
    (322, 20)
    """
    resource = files(__name__) / f"{check_choice('The data set', name, NAMES)}.csv"
    with resource.open("rb") as stream:
        return pd.read_csv(stream)
