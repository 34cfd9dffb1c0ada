import os
from urllib.parse import unquote, urlsplit

import pytest
from docs.pages import PAGES, ROOT, list_anchors, list_links


def _iterate_local_links(page):
    """Yield the file and the anchor of each link within the project."""
    for link in map(urlsplit, list_links(page)):
        if not link.scheme:
            path = os.path.join(os.path.dirname(page), unquote(link.path)) if link.path else page
            yield (ROOT / path).resolve(), unquote(link.fragment)


@pytest.mark.parametrize("page", PAGES)
def test_local_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in _iterate_local_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert not broken


def test_every_page_is_reachable_from_readme():
    visited, pending = set(), {(ROOT / "README.md").resolve()}
    while pending:
        visited.add(page := pending.pop())
        pending |= {
            path for path, _ in _iterate_local_links(page) if path.suffix == ".md"
        } - visited
    assert [page for page in PAGES if (ROOT / page).resolve() not in visited] == []
