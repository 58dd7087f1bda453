"""The lessons, and the parts of them that their cells' tags mark."""

import re
from pathlib import Path

import nbformat

FOLDER = Path(__file__).resolve().parents[2] / "notebooks"
LESSONS = sorted(path.stem for path in FOLDER.glob("*.ipynb"))


def read(lesson):
    return nbformat.read(FOLDER / f"{lesson}.ipynb", as_version=4)


def has_tag(cell, tag):
    return tag in cell.metadata.get("tags", [])


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if has_tag(cell, tag))
    return cell


def solution(notebook):
    """The code that the lesson offers the reader under "Solution"."""
    return re.search(r"```python\n(.*?)```", tagged(notebook, "solution").source, re.DOTALL)[1]
