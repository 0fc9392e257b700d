"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them. A heading that repeats gets a number."""
    tokens, seen = parse(page), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            words = "".join(part.content for part in tokens[index + 1].children)
            slug = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def resolves(link, page):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = (page.parent / unquote(url.path)).resolve() if url.path else page
    if not target.exists():
        return False
    return not url.fragment or (target.suffix == ".md" and unquote(url.fragment) in anchors(target))


def broken_links(page):
    parts = (part for token in parse(page) for part in token.children or ())
    links = (part.attrs.get("href") or part.attrs.get("src") for part in parts)
    return [link for link in dict.fromkeys(links) if link and not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A month's bill (`cost`)\n## Twice\n## Twice\n\n"
        "[a](#a-months-bill-cost) [b](page.md#twice-1) [c](https://example.com/absent) ![d](absent.svg)\n\n"
        "| Table |\n|---|\n| [e](#comment) |\n\n"
        "```sh\n# comment\n[f](code.md)\n```\n"
    )
    assert broken_links(page) == ["absent.svg", "#comment"]
