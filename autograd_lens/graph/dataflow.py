"""One step's calls and tensors as plain records: what a saved trace holds for a comparison."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from autograd_lens.graph.records import Location

TensorRole = Literal["result", "weight", "input", "statistic"]
CallKind = Literal["torch", "cast", "custom", "opaque"]


@dataclass(frozen=True, slots=True)
class Digest:
    """A few numbers about a tensor's finite values. A missing gradient has a count of 0."""

    count: int = 0
    norm: float = 0.0
    mean: float = 0.0
    zeros: int = 0
    non_finite: int = 0
    projections: tuple[float, ...] = ()
    """The first numbers of its ``Fingerprint``."""
    extremes: tuple[float, ...] = ()
    """The minimum and the maximum, where there is no fingerprint."""


@dataclass(frozen=True, slots=True)
class Hook:
    """A hook that changed a tensor's gradient."""

    change: float
    """‖after − before‖ / ‖before‖."""
    gain: float
    """‖after‖ / ‖before‖."""
    location: Location | None = None
    """Where it was registered, if that happened in the trace."""
    module: str = ""


@dataclass(slots=True)
class FlowTensor:
    shape: tuple[int, ...]
    dtype: str
    role: TensorRole = "result"
    """A ``statistic`` is a running mean or variance that the step updates but does not use."""
    name: str = ""
    requires_grad: bool = False
    is_leaf: bool = False
    value: Digest | None = None
    """None where it is not known, and so for ``gradient``."""
    gradient: Digest | None = None
    hook: Hook | None = None


@dataclass(slots=True)
class FlowCall:
    name: str
    inputs: tuple[int, ...]
    """Indices in ``Dataflow.tensors``, as are the outputs."""
    outputs: tuple[int, ...]
    arguments: str = ""
    """All that is no tensor, as text. Dtypes and devices are left out."""
    kind: CallKind = "torch"
    """A ``cast`` changes only precision, device or layout. An ``opaque`` call cannot run again."""
    location: Location | None = None
    module: str = ""
    order: int = -1
    """``NodeRecord.order`` of the nodes that it made."""
    draws: bool = False
    """It draws random numbers."""
    grad_enabled: bool = True


@dataclass(slots=True)
class Dataflow:
    """All that leads to a step's losses. A call comes after those that made its inputs."""

    tensors: list[FlowTensor] = field(default_factory=list)
    calls: list[FlowCall] = field(default_factory=list)
    losses: list[int] = field(default_factory=list)
    step: int = 0
    loss_scale: float = 1.0
    """A GradScaler's factor, which has been divided out of the gradients."""
    torch_version: str = ""
    has_values: bool = True
    """False where only the backward graph and its gradients are known."""


def is_consistent(flow: Dataflow) -> bool:
    """Whether every index exists, and no tensor is made twice or after its use."""
    known = range(len(flow.tensors))
    seen: set[int] = set()
    for call in flow.calls:
        seen.update(call.inputs)
        if not call.outputs or seen.intersection(call.outputs):
            return False
        if call.kind == "cast" and not call.inputs:
            return False
        seen.update(call.outputs)
    return all(index in known for index in (*seen, *flow.losses))
