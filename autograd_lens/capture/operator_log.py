"""Lists the operators that a piece of code runs, as the dispatcher sees them below autograd."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True, slots=True)
class OperatorCall:
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        """Such as ``aten.mul.Tensor``."""
        return str(self.operator)

    @property
    def is_only_overload(self) -> bool:
        """Whether the operator's bare name selects this overload. Those with ``out`` don't vie."""
        packet = self.operator.overloadpacket
        schemas = [getattr(packet, overload)._schema for overload in packet.overloads()]
        return sum(not any(arg.is_out for arg in schema.arguments) for schema in schemas) == 1

    @property
    def written(self) -> list[Tensor]:
        """The arguments that the call changed in place."""
        arguments = self.operator._schema.arguments
        given = dict(zip((arg.name for arg in arguments), self.args, strict=False)) | self.kwargs
        return tensors_in(
            [given.get(arg.name) for arg in arguments if arg.alias_info and arg.alias_info.is_write]
        )


class OperatorLog(TorchDispatchMode):
    """Keeps every tensor that it sees alive, so that ``id`` tells them apart."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[OperatorCall] = []
        self.outside: dict[int, Tensor] = {}
        """By id, a copy of each tensor that no logged call made, from before its first use."""
        self._made: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for tensor in tensors_in((args, kwargs)):
            if id(tensor) not in self._made and id(tensor) not in self.outside:
                self.outside[id(tensor)] = tensor.detach().clone()
        result = func(*args, **kwargs)
        self._made.update(map(id, tensors_in(result)))
        self.calls.append(OperatorCall(func, args, kwargs, result))
        return result


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def memory_of(tensor: Tensor) -> int:
    """A number that a tensor shares with its views."""
    if tensor.layout == torch.strided and type(tensor) is Tensor:
        return tensor.untyped_storage()._cdata
    return id(tensor)
