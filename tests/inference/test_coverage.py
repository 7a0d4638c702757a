"""A few seeded draws of the scenarios in benchmarks/coverage_study.py."""

import importlib.util

import numpy as np
import pytest
from support import ROOT

SPEC = importlib.util.spec_from_file_location("study", ROOT / "benchmarks" / "coverage_study.py")
STUDY = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(STUDY)


def run_scenario(name, draws):
    """The miss share and the power of each draw."""
    outcomes = [STUDY.SCENARIOS[name].run_draw(seed) for seed in range(draws)]
    return np.array([(miss, power) for _, miss, _, power in outcomes]).T


@pytest.mark.parametrize(
    ("name", "draws"),
    [
        ("ols; rare dummy", 80),
        ("ols; time series", 80),
        ("ols; sd, weights, clusters", 80),
        ("fixed λ; sd, dummy, weights", 80),
        ("`fit_glm`; overdispersed counts", 30),
        ("size read from CV; sd, series", 15),
        ("wide CV lasso; sd, weights, clusters", 10),
        ("wide ridge; 200 weak effects", 3),
    ],
)
def test_default_miss_rate_is_within_sampling_error_of_nominal(name, draws):
    misses = run_scenario(name, draws)[0]
    misses = misses[~np.isnan(misses)]
    assert misses.mean() <= 0.05 + 2 * misses.std(ddof=1) / np.sqrt(len(misses))


@pytest.mark.parametrize(
    ("name", "min_power"),
    [("power, 200 × 50", 0.85), ("power, 100 × 90", 0.65), ("power, 100 × 250", 0.65)],
)
def test_default_finds_most_effects_after_cv_lasso(name, min_power):
    misses, powers = run_scenario(name, 25)
    assert misses.mean() <= 0.07 and powers.mean() >= min_power
