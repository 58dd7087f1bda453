"""A finding before the graph has ids, and the words and places that all rules share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import nn

from autograd_lens.capture.describe import Box
from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.capture.forward.functions import plain_name
from autograd_lens.capture.recording import Recording
from autograd_lens.graph.findings import Kind, Place, Severity
from autograd_lens.graph.records import Location

UNCHECKED = "Call `verify()` to check the hand-written backward of"
_SPOKEN = {
    **dict.fromkeys(("gt", "ge", "lt", "le", "eq", "ne"), "a comparison"),
    "setitem": "the assignment",
    "getitem": "indexing",
    "data": "`.data`",
}
_CONTAINERS = (nn.Sequential,)
_VIEWS = {"__getitem__": "a part of", "expand": "a view of", "view": "a view of"}
_VIEWS |= {"T": "the transpose of", "t": "the transpose of"}


@dataclass(slots=True)
class Draft:
    kind: Kind
    severity: Severity
    message: str
    fix: str
    places: list[Place | None]
    """The cause first. Unknown and repeated lines are dropped later."""
    leaves: list[Leaf] = field(default_factory=list)
    box: Box | None = None
    branch: list[Box] = field(default_factory=list)
    untracked: dict[Op, list[Value]] = field(default_factory=dict)
    """Operations outside the graph that must be drawn to show the cause."""
    tensors: list[str] = field(default_factory=list)
    """Tensors that suffer besides the leaves."""
    inferred: bool = False


def place(where: Location | None, role: str, module: str = "") -> Place | None:
    if where is None:
        return None
    return Place(where.file, where.line, where.function, where.code, where.label, role, module)


def places_of(recording: Recording, op: Op | None, role: str) -> list[Place | None]:
    """The line of a call and, for a layer that a container called, the line that built it."""
    if op is None:
        return []
    path = recording.module_paths.get(id(op.module), "")
    found = [place(op.location, role, path)]
    call = op.call
    caller = call.parent.module if call and call.module is op.module and call.parent else None
    if isinstance(caller, _CONTAINERS) and _is_library_layer(op.module):
        found.append(built_place(recording, op.module))
    return found


def built_place(recording: Recording, module: nn.Module | None) -> Place | None:
    built = recording.built_at.get(id(module))
    if built is None:
        return None
    return place(built[1].location, "built here", recording.module_paths.get(id(module), ""))


def _is_library_layer(module: nn.Module | None) -> bool:
    return type(module).__module__.startswith("torch.")


def op_name(op: Op | None, otherwise: str = "an operation") -> str:
    if op is None:
        return otherwise
    name = plain_name(op.name)
    return _SPOKEN.get(name, f"`{name}`")


def value_name(value: Value, otherwise: str = "a tensor") -> str:
    if label := _label(value):
        return f"`{label}`"
    op = value.producer
    if op is None:
        return otherwise
    if op.name in _VIEWS and op.sources and (label := _label(op.sources[0])):
        return f"{_VIEWS[op.name]} `{label}`"
    if not op.sources and op.location is not None:
        return f"the tensor made on line {op.location.line}"
    return "a slice" if op.name == "__getitem__" else f"the result of {op_name(op)}"


def _label(value: Value) -> str:
    """A tensor that was written later may have got its name only then."""
    later, tensor = value.memory.write, value.ref()
    same = later is not None and tensor is not None and later.ref() is tensor
    return value.label or (later.label if later and same else "")


def leaf_name(leaf: Leaf) -> str:
    return leaf.name or f"a tensor of shape {tuple(leaf.first.shape)}"


def listing(leaves: Iterable[Leaf]) -> str:
    """The leaves as the object of a sentence."""
    ordered = sorted(leaves, key=_reading_order)
    return join_names([f"`{leaf.name}`" if leaf.name else leaf_name(leaf) for leaf in ordered])


def _reading_order(leaf: Leaf) -> tuple[bool, str, bool]:
    return not leaf.name, leaf.name.rpartition(".")[0], leaf.name.endswith("bias")


def join_names(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) > 3:
        return f"{names[0]}, {names[1]} and {len(names) - 2} more tensors"
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
