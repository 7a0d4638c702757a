"""Models that release 0.1.0 saved, with its predictions, for spellings whose meaning changed."""

import json

import numpy as np
import pytest
from formula_generator import DATA_PATH, read_data

import leanfit as lf

FIXTURE = DATA_PATH.with_name("format_1_models.jsonl")
CASES = [json.loads(line) for line in FIXTURE.read_text().splitlines()]
DATA = read_data()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["model"]["formula"]["text"])
def test_format_1_model_predicts_as_released_before_and_after_resaving(case, tmp_path):
    expected = np.array(case["predictions"], float)
    path = tmp_path / "model.json"
    path.write_text(json.dumps(case["model"]))
    for _ in range(2):
        model = lf.load(path)
        np.testing.assert_allclose(model.predict(DATA[: len(expected)]), expected, 1e-10, 1e-10)
        assert list(model.coef.index) == [name for name, _ in case["model"]["coef"]]
        model.save(path)
