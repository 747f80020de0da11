"""The manual names only pages, headings and flags that exist, and the README leads to every page."""

import re

import pytest

from tests.release.helps import all_flags
from tests.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FLAGS_OF_OTHER_PROGRAMS = {"--copy_files", "--by_language"}


def links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target


def test_the_readme_leads_to_every_page():
    indexes = ROOT / "README.md", ROOT / "docs/how-to/README.md"
    assert set(PAGES[2:]) <= {target for index in indexes for target, _ in links(index)}


def test_flags_exist():
    """Other programs' flags rarely have an underscore, so those that do are taken for ours."""
    flags = {flag for of_one_program in all_flags().values() for flag in of_one_program}
    text = "".join(page.read_text() for page in PAGES if page.name not in ("benchmarks.md", "CHANGELOG.md"))
    assert set(re.findall(r"--[a-z]+_\w+", text)) - FLAGS_OF_OTHER_PROGRAMS <= flags
