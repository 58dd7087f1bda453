"""Requests that call a node."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, TypedDict

import torch

from autograd_lens.api.entry import explore_in
from autograd_lens.errors import UnavailableError
from autograd_lens.graph.records import Summary, TensorInfo
from autograd_lens.jupyter.lens.seeds import Seed, make_seed, seed_source, typed_tensor
from autograd_lens.jupyter.protocol import request
from autograd_lens.render.facts import MOST_ROWS
from autograd_lens.render.tensor_pages import summary_of, tensor_info

if TYPE_CHECKING:
    from autograd_lens.api.node import Node
    from autograd_lens.jupyter.lens.widget import LensWidget

_GUESS_TOLERANCE = 0.01


class CallRow(TypedDict):
    """The result for one input. ``correct`` judges the guess, if there was one."""

    name: str
    needed: bool
    tensor: TensorInfo | None
    summary: Summary | None
    correct: bool | None


class CallResult(TypedDict):
    rows: list[CallRow]
    differentiable: bool


@request("lens.call")
def call(
    lens: LensWidget,
    view: str,
    node: int,
    seeds: list[Seed],
    create_graph: bool = False,
    guesses: list[str | None] | None = None,
) -> CallResult:
    target, session = lens.node(node), lens.session(view)
    seeds = _for_every_output(target, seeds)
    result = target.call(*_gradients(lens, target, seeds), create_graph=create_graph)
    typed = dict(enumerate(guesses or []))
    rows = [
        CallRow(
            name=edge.name,
            needed=edge.target is not None,
            tensor=None if gradient is None else tensor_info(gradient),
            summary=None if gradient is None else summary_of(gradient),
            correct=_judge(typed.get(edge.index), gradient),
        )
        for edge, gradient in zip(target.inputs[:MOST_ROWS], result, strict=False)
    ]
    session.called, session.result = node, result
    lens.trace.last_result = result
    return CallResult(rows=rows, differentiable=bool(_differentiable(result)))


@request("lens.call_source")
def call_source(lens: LensWidget, node: int, seeds: list[Seed], create_graph: bool = False) -> str:
    """Code that repeats a call. A trace without a name gets one, so that the code can find it."""
    target = lens.node(node)
    seeds = _for_every_output(target, seeds)
    _gradients(lens, target, seeds)
    stem = "_grad" if any(seed.get("text", "").startswith("grad") for seed in seeds) else "grad"
    names = [stem] if len(seeds) == 1 else [f"{stem}_{slot}" for slot in range(len(seeds))]
    lines = [
        line
        for slot, seed in enumerate(seeds)
        for line in seed_source(target, slot, seed, names[slot])
    ]
    imports = ["import torch", ""] if any("torch." in line for line in lines) else []
    arguments = ", ".join([*names, *(["create_graph=True"] if create_graph else [])])
    comment = " ".join(target.name.split())
    lookup = f"node = {_name_of_trace(lens)}.node({node})  # {comment}"
    # A variable of the user's may itself be called `node`.
    reads_variable = any(
        seed["kind"] == "variable" and seed.get("text") == "node" for seed in seeds
    )
    body = [*lines, lookup] if reads_variable else [lookup, *lines]
    return "\n".join([*imports, *body, f"node.call({arguments})"])


@request("lens.open_result")
def open_result(lens: LensWidget, view: str, node: int) -> str:
    result = lens.session(view).result_of(node)
    if not (tensors := _differentiable(result)):
        raise UnavailableError("The result has no graph. Call the node with create_graph.")
    inputs = lens.node(node).inputs
    names = {f"grad of {edge.name}": part for edge, part in zip(inputs, result, strict=True)}
    trace = explore_in(lens.namespace | names, tensors)
    return lens.adopt(f"result {view}", type(lens)(trace))


def _for_every_output(node: Node, seeds: list[Seed]) -> list[Seed]:
    """The outputs that the inspector has no room to list get their real gradient."""
    unlisted = len(node._record.outputs) - len(seeds) if len(seeds) == MOST_ROWS else 0
    return [*seeds, *[Seed(kind="real")] * unlisted]


def _gradients(lens: LensWidget, node: Node, seeds: list[Seed]) -> list[Any]:
    return [make_seed(node, slot, seed, lens.namespace) for slot, seed in enumerate(seeds)]


def _differentiable(result: tuple[torch.Tensor | None, ...]) -> list[torch.Tensor]:
    return [tensor for tensor in result if tensor is not None and tensor.requires_grad]


def _judge(guess: str | None, gradient: torch.Tensor | None) -> bool | None:
    if guess is None or gradient is None:
        return None
    truth = gradient.detach().to_dense()
    expected = typed_tensor(guess, tensor_info(truth))
    # Rounding leaves specks where the true value is zero.
    speck = 1e-6 * float(truth.abs().nan_to_num(0, 0).max()) if truth.numel() else 0
    return torch.allclose(expected, truth, rtol=_GUESS_TOLERANCE, atol=speck, equal_nan=True)


def _name_of_trace(lens: LensWidget) -> str:
    namespace = lens.namespace
    for name, value in namespace.items():
        if value is lens.trace and not name.startswith("_") and name not in ("node", "grad"):
            return name
    names = (f"trace_{number}" for number in itertools.count(1))
    name = next(name for name in names if name not in namespace)
    namespace[name] = lens.trace
    return name
