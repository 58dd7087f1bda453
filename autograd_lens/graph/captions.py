"""The words on boxes and clusters."""

from __future__ import annotations

import re
from collections.abc import Sequence

from autograd_lens.graph.expressions import shorten_expression, shorten_line
from autograd_lens.graph.numbers import format_shape
from autograd_lens.graph.outline import Group, Item
from autograd_lens.graph.records import Location, NodeRecord

_MOST_NAMES = 3


def node_detail(node: NodeRecord) -> str:
    """A leaf's shape and dtype; an operation's module."""
    tensor = node.outputs[0] if node.outputs else None
    if node.kind == "leaf" and tensor is not None:
        return f"{format_shape(tensor.shape)} {tensor.dtype.removeprefix('torch.')}"
    return node.module


def code_at(location: Location | None) -> str:
    """The call's own expression. Without one, as in a file of an earlier release, its line."""
    if location is None:
        return ""
    if location.expression:
        return shorten_expression(location.expression)
    return shorten_line(location.code)


def group_code(group: Group, location: Location | None) -> str:
    """The call of a function, or the line that a loop's body starts with."""
    if group.kind == "repeat" and location is not None:
        return shorten_line(location.code)
    return code_at(location) if group.kind == "function" else ""


def cluster_title(group: Group, nodes: Sequence[NodeRecord]) -> str:
    """An open repeat shows its body, so its title need not list that."""
    body = group.children[-1] if group.kind == "repeat" else None
    if isinstance(body, Group) and body.kind == "repetition":
        return f"repeated × {len(group.children):,}"
    return group_title(group, nodes)


def group_title(group: Group, nodes: Sequence[NodeRecord]) -> str:
    if group.kind == "repeat":
        return f"{_repeated_name(group, nodes)} × {len(group.children):,}"
    if group.kind == "stretch":
        first, last = (_end_name(group, end, nodes) for end in (0, -1))
        return f"{first} … {last}"
    if group.kind == "repetition":
        return f"repetition {group.index:,}"
    return _name(group, nodes)


def group_type(group: Group) -> str:
    """The class of a module, where the title is its path."""
    return group.scope.module_type if group.scope and group.scope.module else ""


def group_location(group: Group, nodes: Sequence[NodeRecord]) -> Location | None:
    """The line that made the call, or the line that a loop's body starts with."""
    item: Item = group
    while isinstance(item, Group):
        if item.scope is not None:
            return item.scope.call
        item = item.children[0]
    return nodes[item].location


def _repeated_name(group: Group, nodes: Sequence[NodeRecord]) -> str:
    body = group.children[-1]
    if isinstance(body, Group) and body.kind == "repetition":
        names = list(dict.fromkeys(_kind_name(child, nodes) for child in body.children))
        return ", ".join(names[:_MOST_NAMES]) + (", …" if len(names) > _MOST_NAMES else "")
    return _kind_name(body, nodes)


def _kind_name(item: Item, nodes: Sequence[NodeRecord]) -> str:
    """What an item is, in words that also fit its repetitions."""
    while isinstance(item, Group):
        if item.scope is not None:
            return item.scope.module_type or f"{item.scope.function}()"
        item = item.children[-1]
    return _name(item, nodes)


def _end_name(item: Item, end: int, nodes: Sequence[NodeRecord]) -> str:
    while isinstance(item, Group) and item.scope is None:
        item = item.children[end]
    return _name(item, nodes)


def _name(item: Item, nodes: Sequence[NodeRecord]) -> str:
    if isinstance(item, int):
        return re.sub(r"Backward\d*$", "", nodes[item].name) or nodes[item].name
    assert item.scope is not None
    return item.scope.module or item.scope.module_type or f"{item.scope.function}()"
