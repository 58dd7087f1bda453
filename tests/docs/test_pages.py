"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).resolve().parents[2]
README = REPOSITORY / "README.md"
PAGES = [README, *sorted((REPOSITORY / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def script(page):
    """The page's `python` blocks as one program, each line at its number in the page."""
    lines = []
    for token in tokens(page):
        if token.type == "fence" and token.info.strip() == "python":
            lines += [""] * (token.map[0] + 1 - len(lines)) + token.content.splitlines()
    return "\n".join(lines)


def links(page):
    """The file and the anchor of each relative link and image."""
    for token in tokens(page):
        for child in token.children or ():
            target = child.attrs.get("href", child.attrs.get("src"))
            if target is not None and not (url := urlsplit(target)).scheme:
                path = (page.parent / unquote(url.path)).resolve() if url.path else page
                yield path, unquote(url.fragment)


def anchors(page):
    """As GitHub derives them from the headings."""
    found = tokens(page)
    titles = (found[at + 1].content for at, each in enumerate(found) if each.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    return [
        f"{path.name}#{anchor}" if anchor else path.name
        for path, anchor in links(page)
        if not path.exists() or (anchor and path.suffix == ".md" and anchor not in anchors(path))
    ]


def run_examples(page, folder):
    """In a file, so that findings can quote its lines, and in a process of its own."""
    path = folder / f"{page.stem.replace('-', '_')}_md.py"
    path.write_text(script(page), encoding="utf-8")
    return subprocess.run(
        [sys.executable, path],
        cwd=folder,
        env=os.environ | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path):
    result = run_examples(page, tmp_path)
    assert result.returncode == 0, f"Line numbers are those of {page.name}.\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_images_exist(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(README)} == set()


def test_every_picture_is_shown():
    shown = {path for page in PAGES for path, _ in links(page)}
    assert set((REPOSITORY / "docs" / "images").glob("*")) - shown == set()


def test_faults_in_a_page_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n"
        "```python\nx = 1\n```\n"
        "```ipython\n%magic\n```\n"
        "```python\nassert x == 2\n```\n"
        "[fine](#a-title) [lost](#other) ![gone](gone.png) `[code](no.md)`\n"
    )
    assert broken_links(page) == ["page.md#other", "gone.png"]
    error = run_examples(page, tmp_path).stderr
    assert "line 9" in error and "AssertionError" in error
