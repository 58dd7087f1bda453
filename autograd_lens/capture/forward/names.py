"""Gives tensors, parameters and modules the names that the user knows them by."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.capture.forward.values import ValueTable
from autograd_lens.capture.wrappers import tracked_layer

if TYPE_CHECKING:
    from autograd_lens.capture.recording import Recording

_CONTAINER_LIMIT = 256
_HOLDER_LIMIT = 64
_HOLDERS = (nn.Module, torch.optim.Optimizer)
_HISTORY = frozenset({"Out", "In"})


def name_locals(table: ValueTable, variables: Mapping[str, Any], depth: int = 0) -> None:
    """Name the still nameless tensors among a function's variables. The outermost has depth 0."""
    for name, thing in variables.items():
        if issubclass(type(thing), Tensor):
            value = table.known(tracked_layer(thing))
            if value is not None and not value.name and name.isidentifier():
                value.name = name
        elif issubclass(type(thing), _HOLDERS) and name not in ("self", "_"):
            key = depth, name
            # By variable, so that a loop that builds model after model keeps only the latest.
            if name.isidentifier() and (len(table.holders) < _HOLDER_LIMIT or key in table.holders):
                table.holders[key] = thing


def has_nameless_argument(op: Op) -> bool:
    """Whether a call uses a tensor from outside its function, which a variable may well name."""
    for value in op.inputs:
        if not value.name and (value.producer is None or value.producer.call is not op.call):
            return True
    return False


def name_everything(recording: Recording, variables: Mapping[str, Any]) -> None:
    """Name what the variables hold, and list the trace's leaves."""
    things = list(_named_things(variables))
    visible = {id(thing) for _, thing in things}
    for (_, name), thing in sorted(recording.values.holders.items(), key=lambda pair: pair[0][0]):
        if id(thing) not in visible:
            things.append((name, thing))
    recording.values.holders.clear()
    _name_modules(recording, things)
    named: set[int] = set()
    for name, thing in things:
        if issubclass(type(thing), torch.optim.Optimizer):
            held = {id(each) for group in thing.param_groups for each in group["params"]}
            recording.optimized = (recording.optimized or set()) | held
        value = recording.values.known(thing) if issubclass(type(thing), Tensor) else None
        if value is None or id(value) in named:
            continue
        named.add(id(value))
        if name.isidentifier() or not value.name:
            value.name = name
        if value.leaf is not None:
            value.leaf.name = value.leaf.name or value.name
            value.leaf.named_by_user = True
    _list_leaves(recording)


def _named_things(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The variables, then what their lists, dicts and plain objects hold."""
    public = [
        (name, thing)
        for name, thing in variables.items()
        if isinstance(name, str) and not name.startswith("_") and name not in _HISTORY
    ]
    yield from public
    own_modules = ("__main__", variables.get("__name__"))
    for name, thing in public:
        if type(thing) in (list, tuple):
            for index, each in enumerate(thing[:_CONTAINER_LIMIT]):
                yield f"{name}[{index}]", each
        elif type(thing) is dict:
            for key, each in islice(thing.items(), _CONTAINER_LIMIT):
                if type(key) in (str, int):
                    yield f"{name}[{key!r}]", each
        elif type(thing).__module__ in own_modules and not issubclass(type(thing), nn.Module):
            for key, each in islice(getattr(thing, "__dict__", {}).items(), _CONTAINER_LIMIT):
                yield f"{name}.{key}", each


def _name_modules(recording: Recording, things: list[tuple[str, Any]]) -> None:
    called = recording.called_modules
    held = [(name, thing) for name, thing in things if issubclass(type(thing), nn.Module)]
    candidates = held + [(type(module).__name__, module) for module in called.values()]
    is_held = {id(module) for _, module in held}
    inner = {id(each) for _, module in held for each in islice(module.modules(), 1, None)}
    # A loop variable that holds a layer must not name it before its model does.
    candidates.sort(key=lambda pair: id(pair[1]) in inner)
    for name, root in candidates:
        if id(root) in recording.module_paths or not _takes_part(recording, root):
            continue
        for path, module in root.named_modules(prefix=name):
            if recording.module_paths.setdefault(id(module), path) is not path:
                continue
            for own_name, parameter in module._parameters.items():
                if parameter is None or nn.parameter.is_lazy(parameter):
                    continue
                leaf = recording.values.current(parameter).leaf
                if leaf is not None and not leaf.name:
                    leaf.name, leaf.module = f"{path}.{own_name}", module
                    leaf.named_by_user = id(root) in is_held or id(root) in called
            for own_name, thing in (*module._buffers.items(), *vars(module).items()):
                value = recording.values.known(thing) if isinstance(thing, Tensor) else None
                if value is not None and (value.leaf or not value.name):
                    value.name = f"{path}.{own_name}"
                    if value.leaf is not None:
                        value.leaf.module = value.leaf.module or module


def _takes_part(recording: Recording, root: nn.Module) -> bool:
    return any(id(module) in recording.called_modules for module in root.modules()) or any(
        recording.values.known(parameter) for parameter in root.parameters()
    )


def _list_leaves(recording: Recording) -> None:
    for node in recording.live.values():
        if node.is_leaf:
            value = recording.values.current(node.variable)
            value.leaf = node.leaf = value.leaf or Leaf(value, value, False)
    values: list[Value] = [value for op in recording.ops for value in op.inputs + op.outputs]
    values += recording.values.by_id.values()
    for leaf in dict.fromkeys([value.leaf for value in values]):
        if leaf is not None:
            leaf.tensor = leaf.latest.ref()
            leaf.name = leaf.name or leaf.latest.name or leaf.first.name
            recording.leaves.append(leaf)
