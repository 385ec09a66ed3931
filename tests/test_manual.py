"""The manual's links lead somewhere, and it lists exactly what the public modules export."""

import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_relative_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_public_names_are_those_that_are_exported():
    listed = defaultdict(set)
    rows = re.findall(r"(?m)^\| `(agentgrammar.*?)` \|(.*?)\|", prose(ROOT / "docs/api.md"))
    for module, names in rows:
        listed[module].update(re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", names)))
    assert "Agent" in listed["agentgrammar"]
    assert listed == {module: set(import_module(module).__all__) for module in listed}
