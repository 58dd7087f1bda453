"""The widget that shows a trace."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypedDict

import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from autograd_lens import ops
from autograd_lens.errors import NotFoundError
from autograd_lens.graph.folding import Folding
from autograd_lens.jupyter import cells
from autograd_lens.jupyter.base import ViewWidget, payload
from autograd_lens.jupyter.lens.inspection import inspect_node
from autograd_lens.jupyter.lens.session import Session
from autograd_lens.jupyter.stand_in import StandIn, graph_stand_in
from autograd_lens.render.facts import NodeFacts, Overview, overview
from autograd_lens.render.scenes import Scene, fork, scene_of

if TYPE_CHECKING:
    from autograd_lens.api.node import Node
    from autograd_lens.api.trace import Trace

_MOST_SESSIONS = 8
_LONG_TRACE = 10_000


class Opening(TypedDict):
    """All that the first screen needs, so that it appears while later cells still run."""

    overview: Overview
    scene: Scene
    selected: NodeFacts | None
    live: bool
    """False for a trace that was loaded from a file, or closed."""
    backend: str


class LensWidget(ViewWidget):
    """A trace's graph, findings and inspector."""

    bundle = "lens"
    libraries = ("graphviz", "plotly")

    _opening = payload()
    quiz = traitlets.Bool(False).tag(sync=True)
    """Hides each node's result until a guess has been typed."""

    def __init__(self, trace: Trace, *, quiz: bool = False) -> None:
        self.trace = trace
        self._folding = Folding(trace._graph, trace.findings)
        self._sessions: dict[str, Session] = {}
        self._companions: dict[str, ViewWidget] = {}
        self._shown_by: str | None = None
        summary = overview(trace._graph, trace.findings, trace._verdict())
        self.findings = trace.findings[: len(summary.findings)]
        faults = [finding.node for finding in self.findings if finding.severity != "note"]
        trace.selected = trace.node(faults[0]) if faults and faults[0] is not None else None
        opening = Opening(
            overview=summary,
            scene=scene_of(self._folding.view(), self.findings),
            selected=inspect_node(trace, trace.selected) if trace.selected else None,
            live=trace._recording is not None,
            backend=_backend(trace),
        )
        super().__init__(_opening=opening, quiz=quiz)

    @property
    def selected(self) -> Node | None:
        """The node that was selected last."""
        return self.trace.selected

    @property
    def last_result(self) -> tuple[Any, ...] | None:
        """What the Call button returned last."""
        return self.trace.last_result

    @property
    def namespace(self) -> dict[str, Any]:
        shell = get_ipython()
        return shell.user_ns if shell else {}

    def session(self, view: str) -> Session:
        session = self._sessions.pop(view, None) or Session(fork(self._folding))
        self._sessions[view] = session
        if len(self._sessions) > _MOST_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return session

    def node(self, node: int) -> Node:
        if not isinstance(node, int):
            raise NotFoundError(f"{node!r} is not the id of a node. Select one in the graph.")
        return self.trace.node(node)

    def adopt(self, place: str, widget: ViewWidget) -> str:
        """Keep a widget that is shown inside this one. Returns what the view embeds it by."""
        if previous := self._companions.pop(place, None):
            previous.close()
        self._companions[place] = widget
        return f"anywidget:{widget.model_id}"

    def close(self) -> None:
        for companion in self._companions.values():
            companion.close()
        self._companions.clear()
        self._sessions.clear()
        if self.comm is not None:
            self.layout.close()
        super().close()

    def stand_in(self) -> StandIn:
        verdict, dot = self._opening["overview"].verdict, self._opening["scene"].dot
        return graph_stand_in(verdict, dot, self.findings)

    def __repr__(self) -> str:
        return f"<LensWidget: {self.trace._verdict()}>"

    def _ipython_display_(self) -> None:
        # `t.show()` as a cell's last line both shows the lens and returns it.
        if self._shown_by is None or self._shown_by != cells.execution_id():
            self._shown_by = cells.execution_id()
            data, metadata = self._repr_mimebundle_()
            display(data, metadata=metadata, raw=True)


def show(trace: Trace, *, quiz: bool = False) -> LensWidget | None:
    """Show the lens under the running cell. Outside a notebook, print the report instead."""
    if not cells.in_notebook():
        print(trace.report())
        return None
    with _progress_note(trace):
        widget = LensWidget(trace, quiz=quiz)
    cells.release_on_rerun(widget.close)
    widget._ipython_display_()
    return widget


@contextmanager
def _progress_note(trace: Trace) -> Iterator[None]:
    """A long trace takes seconds to analyse, which must not look like the user's code hanging."""
    recording = trace._unanalysed or trace._recording
    count = max(len(recording.ops), len(recording.live)) if recording else 0
    if count < _LONG_TRACE:
        yield
        return
    text = f"Autograd Lens is working through {count:,} operations. Interrupt to skip it."
    note = display({"text/plain": text}, raw=True, display_id=True)
    try:
        yield
    finally:
        note.update({"text/plain": ""}, raw=True)


def _backend(trace: Trace) -> str:
    if trace._recording is None:
        return ""
    devices = {out.device for node in trace._graph.nodes for out in node.outputs if out}
    return ", ".join(f"{device}: {ops.backend(device)}" for device in sorted(devices - {"meta"}))
