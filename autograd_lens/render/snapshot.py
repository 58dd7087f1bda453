"""A read-only lens as data: the answers that a page with no kernel will need, worked out ahead.

Folding stays in Python. A snapshot holds a bounded set of scenes, and for each move (opening a
group, picking a repetition) the scene that it leads to. Scenes share most of their lines and boxes,
so each distinct part is stored once and named by its position in ``parts``.
"""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from autograd_lens.errors import LensError
from autograd_lens.graph.findings import Finding
from autograd_lens.graph.folding import Folding
from autograd_lens.graph.parameters import parameter_rows
from autograd_lens.graph.records import Graph
from autograd_lens.render.facts import MOST_ROWS, Saved, node_facts, node_link, overview
from autograd_lens.render.scenes import fork, repetition_series, scene_of, step_series
from autograd_lens.render.tensor_pages import tensor_info, tensor_page

VERSION = 1

_MOST_SCENES = 300
_FEWEST_SCENES = 12
_NODE_VISITS = 300_000
"""Drawing a scene visits every node, so a larger graph gets fewer scenes."""
_MOST_PARAMETERS = 2_000
_LONGEST_SIDE = 64

SavedValues = Callable[[int], Mapping[str, object]]
Move = tuple[str, ...]


def snapshot(
    graph: Graph,
    findings: Sequence[Finding],
    verdict: str,
    saved: SavedValues | None = None,
    why: Callable[[int], str] | None = None,
) -> dict[str, Any]:
    """Strict JSON for ``labextension/src/lens/viewer.ts``.

    Of the tensors that ``saved`` returns it holds one slice each, and no other tensor's values.
    """
    summary = overview(graph, findings, verdict)
    tour = _Tour(graph, findings[: len(summary.findings)])
    parameters = parameter_rows(graph, findings)[:_MOST_PARAMETERS]
    nodes = {}
    for node in sorted({*tour.places, *(row.node for row in parameters)}):
        record = graph.nodes[node]
        facts = node_facts(graph, record)
        if saved is not None:
            facts.saved = [_saved(name, value) for name, value in saved(node).items()]
        if why is not None and record.kind == "leaf":
            facts.why = why(node)
        nodes[node] = {"facts": facts, "link": node_link(record), "scene": tour.places.get(node)}
    rest = {
        "overview": summary,
        "nodes": nodes,
        "parameters": parameters,
        "steps": step_series(graph),
        "series": tour.series,
        "members": tour.members,
    }
    scenes = {"parts": tour.parts, "scenes": tour.scenes, "moves": tour.moves}
    return {"version": VERSION, **scenes, **_plain(rest)}


class _Tour:
    """Makes every move that some scene offers, nearest to the first scene first."""

    def __init__(self, graph: Graph, findings: Sequence[Finding]) -> None:
        self._findings = findings
        self._part_numbers: dict[str, int] = {}
        self._scene_numbers: dict[str, int] = {}
        self._pending: deque[tuple[Folding, Move]] = deque()
        self._pending_picks: deque[tuple[Folding, Move]] = deque()
        self.parts: list[object] = []
        self.scenes: list[dict[str, Any]] = []
        self.moves: dict[str, int] = {}
        self.places: dict[int, int] = {}
        self.series: dict[str, object] = {}
        self.members: dict[str, list[int]] = {}

        first = Folding(graph, findings)
        suspects = [finding.node for finding in findings if finding.node is not None]
        self._pending += [(first, ("reveal", str(node))) for node in suspects]
        self._pending.append((first, ("open-all",)))
        self.moves["reset"] = self._add(first)
        budget = max(min(_NODE_VISITS // max(len(graph.nodes), 1), _MOST_SCENES), _FEWEST_SCENES)
        while (queue := self._pending or self._pending_picks) and len(self.moves) < budget:
            folding, move = queue.popleft()
            if (key := " ".join(move)) not in self.moves:
                self.moves[key] = self._add(_after(folding, move))

    def _add(self, folding: Folding) -> int:
        scene = scene_of(folding.view(), self._findings)
        number = self._scene_numbers.setdefault(scene.dot, len(self.scenes))
        if number < len(self.scenes):
            return number
        lists: dict[str, Sequence[object]] = {
            "dot": scene.dot.split("\n"),
            "boxes": scene.boxes,
            "clusters": scene.clusters,
            "links": scene.links,
            "branches": scene.branches,
        }
        self.scenes.append({name: [*map(self._intern, parts)] for name, parts in lists.items()})
        for box in scene.boxes:
            if box.node is not None:
                self.places.setdefault(box.node, number)
            elif box.kind == "more":
                self.members[box.id] = folding.members(box.id)[:MOST_ROWS]
                self._pending += [(folding, ("reveal", str(n))) for n in self.members[box.id]]
            elif box.kind == "group" or box.group_kind != "repeat":
                self._pending.append((folding, ("open", box.id)))
        self._pending += [(folding, ("close", cluster.id)) for cluster in scene.clusters]
        for cluster in scene.clusters:
            picks = [*range(cluster.repeats)][::-1][:_MOST_SCENES]
            self._pending_picks += [(folding, ("pick", cluster.id, str(pick))) for pick in picks]
        groups: list[Any] = [*scene.boxes, *scene.clusters]
        for group in groups:
            if group.repeats and group.id not in self.series:
                self.series[group.id] = repetition_series(folding, group.id)
        return number

    def _intern(self, part: object) -> int:
        number = self._part_numbers.setdefault(repr(part), len(self.parts))
        if number == len(self.parts):
            self.parts.append(_plain(part))
        return number


def _after(folding: Folding, move: Move) -> Folding:
    folding = fork(folding)
    match move:
        case ("open", group):
            folding.open(group)
        case ("close", group):
            folding.close(group)
        case ("pick", group, index):
            folding.pick(group, int(index))
        case ("reveal", node):
            folding.reveal(int(node))
        case _:
            folding.open_all()
    return folding


def _saved(name: str, value: object) -> Saved:
    if not isinstance(value, torch.Tensor):
        return Saved(name, str(value))
    try:
        return Saved(name, "", tensor_info(value), tensor_page(value, longest=_LONGEST_SIDE))
    except LensError as error:
        return Saved(name, str(error))


def _plain(value: Any) -> Any:
    """JSON has no NaN: it gets the mark that the views' ``decode`` reads."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, np.ndarray):
        return {"shape": [*value.shape], "data": _plain(value.ravel().tolist())}
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
