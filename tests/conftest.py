import signal
import sys

import numpy as np
import pytest
from hypothesis import settings
from support import read

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True, scope="session")
def install_default_sigint_handler():
    """A background job inherits an ignored SIGINT, which raises no KeyboardInterrupt."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture
def hitters():
    return read("hitters")


@pytest.fixture
def prestige():
    return read("prestige")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
