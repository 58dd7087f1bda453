"""Tensors that bring a graph from before the trace into it."""

from __future__ import annotations

from collections.abc import Callable

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.diagnose.drafts import op_name, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.signal import below

CARRIED_FIX = (
    "If it is a fixed target, or state carried between steps, `.detach()` it. "
    "If it should train what it is made from, compute it anew in each step."
)


def carrier(
    facts: Facts, within: Pass, is_spoilt: Callable[[LiveNode], bool]
) -> tuple[Value, Op] | None:
    """The tensor whose older graph has a spoilt node, and the call that takes it into this one."""
    upstream = facts.upstream(within)
    for value, following in upstream.items():
        node = facts.node_of(value) if value.producer is None and value.leaf is None else None
        if node and following and following.producer and any(map(is_spoilt, below([node]))):
            return value, following.producer
    return None


def older_graph(value: Value, user: Op) -> str:
    name = value_name(value, f"an input of {op_name(user)}")
    return f"The graph behind {name} is older than this trace"
