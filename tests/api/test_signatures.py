"""Every public call shows its keywords, and its docstring's example runs."""

import doctest
import inspect
import pkgutil
import re
import subprocess
import sys
from typing import Any

import matplotlib
import pytest
from support import ROOT

import leanfit as lf
from leanfit.plots.dispatch import get_option_names
from leanfit.plots.fits import FIT_PLOTS
from leanfit.plots.paths import get_path_plots
from leanfit.plots.survival import SURVIVAL_PLOTS


def load_reference_entries():
    """The functions and classes of the API reference, apart from scikit-learn's protocol."""
    text = (ROOT / "docs" / "api.rst").read_text("utf-8").partition("scikit-learn estimators")[0]
    names = re.findall(r"^   ~?([\w.]+)$", text, re.MULTILINE)
    return [pkgutil.resolve_name(f"leanfit.{name}") for name in names]


def list_public_methods(classes):
    """Those that the manual calls. Only other layers use the rest."""
    pages = (page for page in (ROOT / "docs").glob("*.md") if page.stem != "architecture")
    names = set(re.findall(r"[.`]([a-z]\w+)\(", "".join(page.read_text("utf-8") for page in pages)))
    members = (member for cls in classes for member in inspect.getmembers(cls, inspect.isfunction))
    return list(dict.fromkeys(method for name, method in members if name in names))


ENTRIES = load_reference_entries()
CALLS = [
    *filter(inspect.isfunction, ENTRIES),
    *list_public_methods(filter(inspect.isclass, ENTRIES)),
]
every_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)


@every_call
def test_every_parameter_is_explicit_typed_and_documented(call):
    headings = [line.split(" : ")[0] for line in call.__doc__.splitlines() if " : " in line]
    documented = {name for heading in headings for name in heading.split(", ")}
    for name, parameter in inspect.signature(call).parameters.items():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if name != "self":
            assert parameter.annotation not in (parameter.empty, Any)
            assert name in documented


@every_call
def test_docstring_example_runs(call, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(call.__doc__, {"lf": lf}, call.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_unknown_keyword_is_input_error_with_suggestion():
    with pytest.raises(lf.InputError, match="Did you mean 'weights'"):
        lf.lasso("y ~ x", {}, weight="w")


def test_plot_methods_accept_exactly_the_options_of_their_kinds():
    path = lf.lasso("Salary ~ .", lf.datasets.load("hitters"))
    path_plots = [*get_path_plots(path).values()]
    fit_plots = [*path_plots, *FIT_PLOTS.values(), *SURVIVAL_PLOTS.values()]
    for method, plots in (lf.Path.plot, path_plots), (lf.Fit.plot, fit_plots):
        expected = {name for plot in plots for name in get_option_names(plot)}
        assert set(get_option_names(method)) == expected


def test_plot_signature_is_inspected_without_importing_matplotlib():
    code = (
        "import inspect, sys, leanfit; inspect.signature(leanfit.Fit.plot);"
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
