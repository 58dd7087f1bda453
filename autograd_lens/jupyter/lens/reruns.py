"""The line above a lens that says what has changed since its cell last ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

from IPython.display import display

from autograd_lens.api.state import state_of
from autograd_lens.comparison.changes import RunOutline, changes_line, outline_of
from autograd_lens.jupyter import cells

if TYPE_CHECKING:
    from autograd_lens.api.trace import Trace


@dataclass
class _CellHistory:
    """An outline for each lens that the cell showed, in order."""

    execution: str | None = None
    before: list[RunOutline] = field(default_factory=list)
    now: list[RunOutline] = field(default_factory=list)


_histories: dict[str, _CellHistory] = {}


def show_changes(trace: Trace) -> None:
    cell = cells.cell_id()
    if cell is None:
        return
    history = _histories.setdefault(cell, _CellHistory())
    if history.execution != cells.execution_id():
        history.execution, history.before, history.now = cells.execution_id(), history.now, []
    history.now.append(outline_of(state_of(trace).graph, trace.findings))
    if len(history.now) > len(history.before):
        return
    line = changes_line(history.before[len(history.now) - 1], history.now[-1])
    parts = enumerate(escape(line).split("`"))
    markup = "".join(f"<code>{part}</code>" if index % 2 else part for index, part in parts)
    display({"text/plain": line, "text/html": f'<p class="al-changes">{markup}</p>'}, raw=True)
