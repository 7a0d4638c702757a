"""Each line of reference/*.jsonl is a call and the value that R computed for it."""

import json

import numpy as np
import pytest
from support import TESTS, read

import leanfit as lf

CASES = [
    json.loads(line)
    for file in sorted((TESTS / "reference").glob("*.jsonl"))
    for line in file.read_text().splitlines()
]


def check(got, expected, tolerance):
    if isinstance(expected, dict):
        for key, values in expected.items():
            check(got[key], values, tolerance)
    elif isinstance(expected, list) and isinstance(expected[0], str):
        assert list(got) == expected
    else:
        assert np.shape(got) == np.shape(expected)
        limit = tolerance * np.abs(expected).max() + 1e-12
        np.testing.assert_allclose(got, expected, rtol=0, atol=limit)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_agrees_with_r(case):
    got = eval(case["call"], {"lf": lf, "data": read(case["data"]), **case["args"]})
    check(got, case["expect"], case["tolerance"])
