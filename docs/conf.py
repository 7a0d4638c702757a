"""Sphinx configuration. `sphinx-build docs build/site` builds the manual and the API reference."""

import re
from pathlib import Path

import leanfit

project = "leanfit"
release = leanfit.__version__
extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["templates"]
exclude_patterns = ["templates"]

smartquotes = False  # docstrings quote string arguments
myst_heading_anchors = 3
default_role = "code"  # docstrings put code between single backticks
autodoc_typehints = "none"  # the docstrings state the types
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_show_copyright = False

PAGES = [page for page in Path(__file__).parent.glob("*.md") if page.stem != "architecture"]
MANUAL = "".join(page.read_text("utf-8") for page in PAGES)
PUBLIC_MEMBERS = set(re.findall(r"[.`](\w+)", MANUAL))


def skip_internal_member(app, kind, name, member, skip, options):
    """Skip the members of a result that the manual does not name; only other layers use them."""
    return skip or (kind == "class" and name not in PUBLIC_MEMBERS)


def setup(app):
    app.connect("autodoc-skip-member", skip_internal_member)
