"""Relative links in the manual lead to files and headings that exist."""

import re
from urllib.parse import unquote

import pytest

from support.commands import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [link for link in found if not re.match(r"[a-z]+:", link)]


def broken_links(page):
    broken = []
    for link in links(page):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `Two` words?\n[a](#two-words) [b](a.md#one) ![c](c.png) [d](a.md)\n")

    assert broken_links(page) == ["a.md#one", "c.png"]


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}

    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_the_index_leads_to_every_page_of_the_manual():
    linked = {link.partition("#")[0] for link in links(ROOT / "docs/index.md")}

    assert {page.name for page in ROOT.glob("docs/*.md")} - linked == {"index.md"}
