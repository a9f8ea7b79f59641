"""Every relative link and anchor in the documentation resolves."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from tests.documentation import ROOT, parse_markdown

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = parse_markdown(page)
    slug_counts = Counter()
    anchors = []
    for index, token in enumerate(tokens):
        if token.type != "heading_open":
            continue
        spans = tokens[index + 1].children
        title = "".join(span.content for span in spans if span.type in ("text", "code_inline"))
        slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        anchors.append(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
        slug_counts[slug] += 1
    return anchors


def list_links(page):
    """Return the destinations of the links and images in `page`."""
    return [
        span.attrs["href" if span.type == "link_open" else "src"]
        for token in parse_markdown(page)
        for span in token.children or ()
        if span.type in ("link_open", "image")
    ]


def is_broken_link(page, link):
    """Return whether `link` is relative, and its file or anchor does not exist."""
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return True
    if not url.fragment:
        return False
    return target.suffix != ".md" or unquote(url.fragment) not in list_anchors(target.resolve())


def find_broken_links(page):
    return [link for link in list_links(page) if is_broken_link(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_files_and_anchors_are_detected(tmp_path):
    (tmp_path / "other.md").write_text("# When `--out` exists?\n# Keys\n# Keys\n```\n# code\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n"
        "[a](#title) [b](other.md#when---out-exists) [c](other.md#keys-1) `[d](code.md)`\n"
        "[e](https://example.org/#top) [f](#keys) [g](other.md#code) ![h](plot.svg)\n\n"
        "| Page |\n|---|\n| [i](absent.md) |\n"
    )
    assert find_broken_links(page) == ["#keys", "other.md#code", "plot.svg", "absent.md"]
