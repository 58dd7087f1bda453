"""Why fused attention sends nothing to its queries and keys."""

from __future__ import annotations

from torch import Tensor

from autograd_lens.capture.backward.arguments import decoded_settings
from autograd_lens.capture.backward.nodes import LiveNode

_MOST_SCORES = 1 << 24


def has_one_key(node: LiveNode) -> bool:
    key = _saved(node, "key")
    return key is not None and key.shape[-2] == 1


def is_saturated(node: LiveNode) -> bool:
    """Whether each query gives all its weight to one key."""
    query, key = _saved(node, "query"), _saved(node, "key")
    if query is None or key is None or query.shape[:-2] != key.shape[:-2]:
        return False
    if query[..., 0].numel() * key.shape[-2] > _MOST_SCORES:
        return False
    scale = decoded_settings(node).get("scale") or query.shape[-1] ** -0.5
    weights = (query.float() @ key.float().mT * scale).softmax(-1)
    return bool((weights.amax(-1) > 1 - 1e-5).all())


def _saved(node: LiveNode, name: str) -> Tensor | None:
    saved = node.saved if node.name.startswith("ScaledDotProduct") else None
    return next((each.copy for each in saved or () if each.name == name), None)
