"""A node's recorded facts, with what only its trace can add."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from autograd_lens.api.state import state_of
from autograd_lens.errors import LensError
from autograd_lens.jupyter import node_views
from autograd_lens.jupyter.explorers import for_node
from autograd_lens.render.facts import MOST_ROWS, NodeFacts, Saved, node_facts
from autograd_lens.render.tensor_pages import tensor_info

if TYPE_CHECKING:
    from autograd_lens.api.node import Node
    from autograd_lens.api.trace import Trace

_LONGEST_TEXT = 200


def inspect_node(trace: Trace, node: Node) -> NodeFacts:
    state = state_of(trace)
    facts = node_facts(state.graph, state.graph.nodes[node.id])
    facts.why = trace.why(node)
    if facts.kind == "backward":
        try:
            facts.saved = [_saved(*entry) for entry in [*node.saved.items()][:MOST_ROWS]]
        except LensError as error:
            facts.notes.append(str(error))
    if state.recording is not None:
        explorer = for_node.tab_label(node)
        facts.tabs = [
            *node_views.TABS * (facts.kind == "backward"),
            *([explorer.lower()] if explorer else []),
        ]
    return facts


def _saved(name: str, value: object) -> Saved:
    if isinstance(value, torch.Tensor):
        return Saved(name, tensor=tensor_info(value))
    text = str(value)
    return Saved(name, text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")
