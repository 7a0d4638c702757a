"""Imports point down the layers without cycles, and each heavy library has one home."""

import ast
from graphlib import TopologicalSorter

import pytest
from support import ROOT

SOURCE = ROOT / "src" / "leanfit"
LAYERS = [
    "version", "errors", "runtime", "families", "penalties", "solvers", "data", "datasets",
    "fitting", "methods", "plots", "storage", "validation", "inference",
    "selection", "results", "tables",
    "api", "reports", "estimators", "cli", "__main__", "__init__",
]  # fmt: skip
HOMES = {
    "numba": ["runtime", "solvers"],
    "formulaic": ["data"],
    "dask": ["data"],
    "matplotlib": ["fitting", "plots", "reports"],  # in fitting, only lazy type aliases
    "sklearn": ["estimators", "validation"],
    "click": ["cli"],
    "docx": ["tables"],
    "pandas": LAYERS[LAYERS.index("data") :],
}


def get_module_name(file):
    return ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {get_module_name(f): ast.parse(f.read_text("utf-8")) for f in SOURCE.rglob("*.py")}
FUNCTIONS = [
    (module, node)
    for module, tree in TREES.items()
    for node in ast.walk(tree)
    if isinstance(node, ast.FunctionDef)
]


def find_imports(tree):
    """The imported modules: eager, lazy and for type checking alike."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_layer_imports_only_lower_layers_and_its_own_libraries(layer):
    for module, tree in TREES.items():
        if module.split(".")[1:2] != [layer]:
            continue
        for name in find_imports(tree):
            library, *inner = name.split(".")
            assert layer in HOMES.get(library, LAYERS), f"{module} imports {name}"
            if library == "leanfit" and inner:
                assert LAYERS.index(inner[0]) <= LAYERS.index(layer), f"{module} imports {name}"


def test_every_package_has_a_layer():
    assert {path.stem for path in SOURCE.iterdir()} - {"__pycache__", "py"} == set(LAYERS)


def test_import_graph_has_no_cycle():
    graph = {module: set(find_imports(tree)) & TREES.keys() for module, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) == TREES.keys()


def test_no_function_contains_an_import():
    assert not [(module, node.name) for module, node in FUNCTIONS if any(find_imports(node))]
