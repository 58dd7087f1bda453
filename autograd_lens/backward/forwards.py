"""A node's own forward operation, as a function that can be evaluated anywhere.

One call, such as ``cross_entropy``, may make several nodes. So the call is run again while the
operators inside it are logged, and the one that made the node is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from autograd_lens.backward.rerun import kept_inputs, rerun
from autograd_lens.capture.flow import Op
from autograd_lens.capture.nodes import LiveNode, nodes_made_by
from autograd_lens.capture.operator_log import ForwardCall, ForwardLog, map_tensors, tensors_in
from autograd_lens.capture.scratch import random_state_restored
from autograd_lens.errors import UnavailableError


@dataclass(frozen=True, slots=True)
class Forward:
    function: Callable[[Sequence[Tensor]], list[Tensor]]
    """Leaves its arguments as they are, and draws the same random numbers every time."""
    inputs: list[Tensor]
    """The recorded values of the arguments that take a gradient."""
    is_random: bool


def forwards_of(live: LiveNode) -> Iterator[Forward]:
    """Candidates for the operation that made a node, the most precise first."""
    op = live.op
    if op is None or op.func is None:
        raise UnavailableError(
            f"The lens did not see the forward operation of {live.name}, so it cannot run it "
            "again. Put the forward pass inside al.trace() or %%autograd_lens."
        )
    if op.name in ("backward", "grad"):
        raise UnavailableError(
            f"{live.name} was made by a backward pass with create_graph=True, and the lens cannot "
            "run a single operation of that again."
        )
    if op.is_function:
        if not live.is_retainable:
            raise UnavailableError("Compiled code cannot be run in float64. Check it uncompiled.")
        yield from _of_function(op)
        return
    with ForwardLog(copies=True) as log, _generators_restored(op.arguments()):
        again = rerun(op)
    name = live.grad_fn.name()
    before = [each for each in nodes_made_by(op) if each.name() == name]
    after = [each for each in again.grad_fns if each.name() == name]
    if len(before) != len(after) or live.grad_fn not in before:
        raise UnavailableError(
            f"Run again on copies, {op.name} takes another route, without this {live.name}."
        )
    # CopySlices is made just after its write has run. Other nodes are made just before their
    # operator runs, but one that writes may then clone its input, which makes a node too.
    sequence = LiveNode(after[before.index(live.grad_fn)]).sequence - live.is_copy_slices
    for late in (0, 1):
        for each in reversed(log.calls):
            if each.sequence == sequence + late and (not late or each.call.written):
                yield _of_operator(each)


@contextmanager
def _generators_restored(arguments: Iterable[Any]) -> Iterator[None]:
    states = {each: each.get_state() for each in arguments if isinstance(each, torch.Generator)}
    try:
        yield
    finally:
        for generator, state in states.items():
            generator.set_state(state)


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(_wide(tensor.dtype))


def _wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _of_operator(logged: ForwardCall) -> Forward:
    call = logged.call
    devices = {tensor.device for tensor in logged.differentiable}

    def function(inputs: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(map(id, logged.differentiable), inputs, strict=True))
        args, kwargs = map_tensors(
            lambda tensor: widened(given.get(id(tensor), tensor)).clone(), (call.args, call.kwargs)
        )
        args = [_wide(each) if isinstance(each, torch.dtype) else each for each in args]
        if kwargs.get("dtype") is not None:
            kwargs["dtype"] = _wide(kwargs["dtype"])
        first = args[0]
        if logged.view is not None:
            args[0] = first.as_strided(*logged.view)
        with (
            random_state_restored(devices, logged.random_state),
            _generators_restored([*args, *kwargs.values()]),
        ):
            result: Any = call.operator(*args, **kwargs)
        return tensors_in(first if result is None or logged.view is not None else result)

    return Forward(function, [*map(widened, logged.differentiable)], logged.follows_a_draw)


def _of_function(op: Op) -> Iterator[Forward]:
    """A custom Function may hold float32 tensors of its own, and then fails in float64."""
    kept = dict(zip(op.inputs, (tensor.detach() for tensor in kept_inputs(op)), strict=True))
    varied = [value for value in kept if value.requires_grad]
    with ForwardLog(copies=False) as log, _generators_restored(op.arguments()):
        rerun(op)
    conversions: list[Callable[[Tensor], Tensor]] = [widened]
    if any(value.dtype in (torch.float32, torch.complex64) for value in varied):
        conversions.append(Tensor.detach)
    for convert in conversions:
        tensors = {value: convert(tensor) for value, tensor in kept.items()}

        def function(
            inputs: Sequence[Tensor], tensors: dict[Any, Tensor] = tensors
        ) -> list[Tensor]:
            given = tensors | dict(zip(varied, inputs, strict=True))
            with _generators_restored(op.arguments()):
                return rerun(op, [given[value] for value in op.inputs], autocast=False).outputs

        yield Forward(function, [tensors[value] for value in varied], log.drew)
