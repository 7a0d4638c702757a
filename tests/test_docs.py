"""The manual's examples run, and its links lead somewhere."""

import re

import matplotlib
import pytest
from support import ROOT

import leanfit as lf

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        exec(compile(block, page.name, "exec"), namespace)
        pyplot.close("all")


def list_anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target), f"{path}#{anchor}"


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in lf.__all__ if f"lf.{name}" not in text] == []


def test_api_reference_lists_every_public_name():
    names = re.findall(r"\w+", (ROOT / "docs" / "api.rst").read_text("utf-8"))
    assert {*lf.__all__, *lf.estimators.__all__} - set(names) == set()


def test_readme_and_site_index_list_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    index = (ROOT / "docs" / "index.rst").read_text("utf-8").split()
    for page in (ROOT / "docs").glob("*.md"):
        assert f"(docs/{page.name})" in readme
        assert page.stem in index
