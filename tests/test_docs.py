"""The README and the manual: their links lead somewhere, and their policies load."""

import json
import re
from contextlib import suppress

import pytest
from harness import ROOT

from turnout.router.policy.compiler import compile_policy

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("scripts/**/*.md")])
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    """The file and anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {path for path, _ in links(index)} <= {index}


@each_page
def test_policy_examples_compile(page):
    for language, text in FENCE.findall(page.read_text()):
        if language == "json" and re.match(r"\s*{", text) and '"classes":' in text:
            compile_policy(text)
