"""Loading damaged files. Release 0.1.0 wrote fixtures/models and its predictions."""

import copy
import json
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from support import TESTS

import leanfit as lf

MODEL_DIRECTORY = TESTS / "fixtures" / "models"
DATA = pd.read_csv(MODEL_DIRECTORY / "data.csv")
EXPECTED = pd.read_csv(MODEL_DIRECTORY / "predictions.csv")
DELETE = object()


def read_json(path):
    return json.loads(path.read_text())


def iterate_nodes(node, keys=()):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield (*keys, key), child
            yield from iterate_nodes(child, (*keys, key))


def alter_value(value):
    match value:
        case bool():
            return not value
        case int() | float():
            return value + 1
        case str():
            return value + "x"
        case list():
            return value[::-1] if len(value) > 1 else value * 2
    return {}


def iterate_mutations(document):
    """Each node deleted, nulled, retyped and altered."""
    for keys, value in iterate_nodes(document):
        if keys[:3] == ("summary", "table", "data") and len(keys) == 5 and keys[4] > 1:
            continue  # the remaining statistics behave as column 1 does
        for replacement in DELETE, None, 7 if isinstance(value, str) else "7", alter_value(value):
            if replacement != value:
                yield keys, value, replacement


def write_mutated(document, keys, replacement, path):
    document = copy.deepcopy(document)
    parent = reduce(getitem, keys[:-1], document)
    if replacement is DELETE:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = replacement
    path.write_text(json.dumps(document))
    return path


def assert_predicts_as_released(model, name, context=""):
    new = DATA[["x", "z"]].to_numpy() if name == "matrix" else DATA
    np.testing.assert_allclose(model.predict(new), EXPECTED[name], 1e-12, 1e-12, err_msg=context)


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_predicts_as_released_before_and_after_resaving(name, tmp_path):
    model = lf.load(MODEL_DIRECTORY / f"{name}.json")
    model.save(tmp_path / "model.json")
    resaved = lf.load(tmp_path / "model.json")
    assert read_json(tmp_path / "model.json")["format_version"] == 2
    assert_predicts_as_released(model, name)
    assert_predicts_as_released(resaved, name)
    assert resaved.summary() == model.summary()
    assert resaved.coef.tolist() == [
        value for _, value in read_json(MODEL_DIRECTORY / f"{name}.json")["coef"]
    ]


@pytest.mark.parametrize("name", ["splines", "poisson"])
def test_format_2_mutation_of_any_node_raises_error_naming_the_section(name, tmp_path):
    path = tmp_path / "model.json"
    lf.load(MODEL_DIRECTORY / f"{name}.json").save(path)
    document = read_json(path)
    for keys, _, replacement in iterate_mutations(document):
        with pytest.raises(lf.InputError, match=keys[0]):
            lf.load(write_mutated(document, keys, replacement, path))


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_mutation_of_any_node_raises_input_error_or_is_harmless(name, tmp_path):
    document = read_json(MODEL_DIRECTORY / f"{name}.json")
    for keys, value, replacement in iterate_mutations(document):
        is_state = keys[:2] == ("encoding", "state")
        try:
            model = lf.load(write_mutated(document, keys, replacement, tmp_path / "model.json"))
            model.summary()
            # Format 1 stores a transform's parameters once, so other valid ones are undetectable.
            if is_state and replacement == alter_value(value):
                model.predict(DATA)
            else:
                assert_predicts_as_released(model, name, f"{keys} = {replacement!r}")
        except lf.InputError:
            continue


@pytest.mark.parametrize(
    ("keys", "replacement", "message"),
    [
        (("encoding", "state", "bs(x, 5)", 0, "knots", 1), DELETE, r"coef has 'bs\(x, 5\)\[5\]'"),
        (("encoding", "state", "bs(x, 5)", 0, "degree"), DELETE, r"\['degree'\] is missing"),
        (("encoding", "state", "bs(x, 5)"), DELETE, "one entry for each transform"),
        (("encoding", "levels", "f", 0), DELETE, r"coef has 'f\[T.b\]'"),
        (("encoding", "levels", "f", 0), None, r"\['f'\]\[0\] must be a string"),
        (("formula", "terms", 1, 0), DELETE, r"formula\['terms'\]\[1\] is empty"),
        (("coef", 2, 1), 0.5, "coef has .*0.5"),
        (("coef", 2, 1), float("nan"), "must be a finite number"),
        (("n",), 10**400, "n must be an integer"),
        (("family",), "poisson", "family and method do not match"),
    ],
)
def test_format_1_error_names_the_damaged_entry(keys, replacement, message, tmp_path):
    document = read_json(MODEL_DIRECTORY / "splines.json")
    with pytest.raises(lf.InputError, match=message):
        lf.load(write_mutated(document, keys, replacement, tmp_path / "model.json"))


def test_checksums_ignore_whitespace_key_order_and_number_spelling(tmp_path):
    def parse_float(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    path = tmp_path / "model.json"
    lf.load(MODEL_DIRECTORY / "poisson.json").save(path)
    document = json.loads(path.read_text(), parse_float=parse_float)
    path.write_text(json.dumps(document, sort_keys=True))
    assert_predicts_as_released(lf.load(path), "poisson")
