"""Sorts the nodes at which a gradient can end by how they end it."""

from __future__ import annotations

from typing import NamedTuple

from autograd_lens.capture.backward.arguments import decoded_settings
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.diagnose.zeroed import Stop

_STEPS = frozenset({"Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn", "Heaviside"})
DRAWS = frozenset({"Normal", "Bernoulli", "Poisson", "Uniform"})
SELECTIONS = frozenset(
    {"Where", "MaskedFill", "CopySlices", "IndexPut", "Index", "Copy", "Cat"}
    | {"IndexCopy", "IndexFill", "MaskedScatter", "Scatter"}
)
RECTIFIERS = frozenset({"Relu", "Clamp", "ClampMin", "ClampMax", "Hardtanh", "Threshold", "Abs"})
SQUASHES = frozenset({"Sigmoid", "Tanh", "Softmax", "Exp", "Softplus", "Hardsigmoid"})
RECURRENT = ("lstm", "gru", "rnn_")


class Cause(NamedTuple):
    what: str
    fix: str


def is_flat(stop: Stop) -> bool:
    """Whether the node's derivative is zero whatever the data."""
    kind = stop.node.stem
    if kind.startswith("GridSampler") and stop.link and stop.link.position == 1:
        return decoded_settings(stop.node).get("mode") == "nearest"
    if kind == "Div":
        return bool(decoded_settings(stop.node).get("rounding_mode"))
    return kind in _STEPS or kind in DRAWS


def is_activation(stop: Stop) -> bool:
    return stop.node.stem in RECTIFIERS or stop.node.stem in SQUASHES


def normalises(node: LiveNode) -> bool:
    name = node.op.name if node.op else node.name.lower()
    return name != "norm" and "linalg" not in name and ("norm" in name or "softmax" in name)
