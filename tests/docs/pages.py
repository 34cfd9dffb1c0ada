"""Parses the project's Markdown pages into code blocks, links and anchors."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "examples/*.md")
    for path in ROOT.glob(pattern)
)


class CodeBlock(NamedTuple):
    language: str
    preceding_line_count: int
    code: str
    # The `text` block that directly follows, if any.
    expected_output: str | None


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def _parse_page(page):
    return MarkdownIt().enable("table").parse(read_page(page))


def list_code_blocks(page):
    tokens = _parse_page(page)
    return [
        CodeBlock(
            token.info,
            token.map[0] + 1,
            token.content,
            following.content if following and following.info == "text" else None,
        )
        for token, following in zip(tokens, [*tokens[1:], None], strict=True)
        if token.type == "fence"
    ]


def list_links(page):
    """Return the targets of all links and images."""
    children = [child for token in _parse_page(page) for child in token.children or ()]
    return [child.attrs[key] for child in children for key in ("href", "src") if key in child.attrs]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings."""
    tokens, counts, anchors = _parse_page(page), Counter(), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.add(f"{slug}-{counts[slug]}" if counts[slug] else slug)
            counts[slug] += 1
    return anchors
