"""Finds the current Value of a tensor, and notices changes made through its aliases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from autograd_lens.capture.forward.flow import (
    ALIAS_WRITE,
    SEQUENCES,
    Leaf,
    Memory,
    Op,
    Value,
    version_of,
)
from autograd_lens.capture.forward.views import is_refused_view
from autograd_lens.capture.keeping import MIB, Budget, Kept, byte_count, has_values
from autograd_lens.capture.older_torch import RESURRECTS_TENSORS, node_owner, weak_reference

_LONG_LIST = 64
_CUSTOM = torch.autograd.function.BackwardCFunction


class ValueTable:
    def __init__(self, log: Callable[[Op], None]) -> None:
        self.by_id: dict[int, Value] = {}
        self.holders: dict[tuple[int, str], Any] = {}
        """By depth and name, the modules and optimizers that functions had in their variables."""
        self.budget = Budget()
        self.rerun_budget = Budget(large=256 * MIB)
        self._log = log

    def known(self, tensor: Tensor) -> Value | None:
        value = self.by_id.get(id(tensor))
        return value if value is not None and value.ref() is tensor else None

    def current(self, tensor: Tensor) -> Value:
        value = self.by_id.get(id(tensor))
        if value is None or value.ref() is not tensor:
            return self.add(tensor, None, Memory(), settled=False)
        if value.seen_write is not value.memory.write or value.version != version_of(tensor):
            return self._after_alias_write(tensor, value)
        if value.requires_grad != tensor.requires_grad:
            if value.producer and value.producer.is_function and tensor.grad_fn is not None:
                self._join_graph(value.producer)
                return value
            return self.add(tensor, value.producer, value.memory, value, settled=False)
        return value

    def add(
        self,
        tensor: Tensor,
        producer: Op | None,
        memory: Memory,
        earlier: Value | None = None,
        settled: bool = True,
    ) -> Value:
        """A new value for ``tensor``, which was ``earlier`` until now.

        Asking a view for its grad_fn can make torch build a node, which would then run at
        another point of the backward pass. So a view that is not ``settled`` is left alone.
        """
        is_parameter = type(tensor) is not Tensor and isinstance(tensor, nn.Parameter)
        # torch.utils.swap_tensors, which Module.to may use, refuses weakly referenced tensors.
        ref = (lambda: tensor) if is_parameter else weak_reference(tensor)
        value = self.by_id[id(tensor)] = Value(tensor, ref, producer, memory)
        value.kept = self.budget.keep(tensor)
        if earlier is not None:
            value.name, value.leaf = earlier.name, earlier.leaf
        if value.requires_grad and (settled or not _is_tracked_view(tensor)):
            self.settle(value, tensor)
        elif is_parameter and value.leaf is None:
            value.leaf = Leaf(value, value, True)
        if value.leaf is not None:
            value.leaf.latest = value
        return value

    def settle(self, value: Value, tensor: Tensor) -> None:
        """Read where a tensor that requires a gradient hangs in the graph."""
        try:
            value.grad_fn = tensor.grad_fn
        except RuntimeError:  # A view that torch refuses, which the user may never use again.
            return
        if value.grad_fn is not None:
            value.slot, value.leaf = tensor.output_nr, None
            if isinstance(value.grad_fn, _CUSTOM):
                value.owner = node_owner(tensor)
            return
        if value.leaf is None:
            value.leaf = Leaf(value, value, isinstance(tensor, nn.Parameter))
        if RESURRECTS_TENSORS:
            value.owner = tensor

    def forget_dead(self) -> None:
        self.by_id = {key: value for key, value in self.by_id.items() if value.ref() is not None}

    def template(self, argument: Any, tensors: list[Tensor], values: list[Value]) -> Any:
        """``argument`` with a Value for each tensor in it. Appends both to the lists."""
        if isinstance(argument, Tensor):
            value = self.current(argument)
            tensors.append(argument)
            values.append(value)
            return value
        if isinstance(argument, SEQUENCES) and type(argument) is not torch.Size:
            if len(argument) > _LONG_LIST and isinstance(argument[0], int | float):
                return list(argument)
            items = [self.template(each, tensors, values) for each in argument]
            return items if isinstance(argument, list) else tuple(items)
        return argument

    def keep_for_rerun(self, value: Value, tensor: Tensor) -> None:
        """Keep an input of a call whose backward can only be had by running the call again."""
        if value.tied is not None or not has_values(tensor):
            return
        if value.kept.copy is not None and not value.requires_grad:
            return
        if self.rerun_budget.allows(byte_count(tensor)):
            try:
                value.tied = tensor.clone()
            except RuntimeError:
                if is_refused_view(tensor):  # The user's own call is about to raise.
                    return
                raise
            value.kept = Kept(value.tied.detach())

    def _join_graph(self, function: Op) -> None:
        """Bring up to date the results that were recorded before torch gave them their node."""
        for value in function.outputs:
            tensor = value.ref()
            if tensor is not None and tensor.requires_grad and not value.requires_grad:
                value.requires_grad = True
                self.settle(value, tensor)
                if value.grad_fn is not None:
                    function.first_sequence = value.grad_fn._sequence_nr()

    def _after_alias_write(self, tensor: Tensor, earlier: Value) -> Value:
        write = earlier.memory.write
        if write is earlier.seen_write:
            write = None
        writer = write.producer if write else None
        op = Op(ALIAS_WRITE, None, writer.site if writer else None)
        op.inputs += [earlier, write] if write else [earlier]
        if writer is not None:
            op.call, op.module, op.switch = writer.call, writer.module, writer.switch
            op.enclosing = writer.enclosing
        op.outputs.append(self.add(tensor, op, earlier.memory, earlier, settled=False))
        self._log(op)
        return op.outputs[0]


def _is_tracked_view(tensor: Tensor) -> bool:
    return tensor._base is not None and tensor._base.requires_grad
