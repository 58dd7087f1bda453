"""The gradient that reaches the trainable tensors from some part of a loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from autograd_lens.backward.calling.call import Outcome, Tensors, run_confirmed
from autograd_lens.backward.comparing import dense, widened
from autograd_lens.backward.ordering import Start, propagate
from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.bulk import with_progress
from autograd_lens.capture.keeping import has_values, summary_of
from autograd_lens.capture.recording import Recording
from autograd_lens.errors import UnavailableError

Item = TypeVar("Item")
LeafGradients = dict[LiveNode, Tensor]
Progress = Callable[[int, int], object]
"""Takes how many backward passes are done, and how many there are."""


def with_callback(
    items: Sequence[Item], activity: str, progress: Progress | None
) -> Iterator[Item]:
    """The items, counted by ``progress``, or else in a line of the terminal or notebook."""
    if progress is None:
        yield from with_progress(items, activity, batch=1)
        return
    for done, item in enumerate(items):
        progress(done, len(items))
        yield item


def trained_leaves(recording: Recording, passes: Sequence[Pass]) -> set[LiveNode]:
    """Parameters and what an optimizer holds, not inputs. Without any of those, every leaf."""
    leaves = set()
    for each in passes:
        wanted = None if each.wanted is None else {value.leaf for value in each.wanted}
        leaves |= {n for n in each.nodes if n.is_leaf and (wanted is None or n.leaf in wanted)}
    held = recording.optimized or ()
    trained = {n for n in leaves if isinstance(n.variable, nn.Parameter) or id(n.variable) in held}
    return trained or leaves


def leaf_gradients(
    starts: Sequence[Start],
    leaves: Collection[LiveNode],
    run: Callable[[LiveNode, Tensors], Outcome] = run_confirmed,
) -> LeafGradients:
    found = {}
    for node, (arrived, *_), _ in propagate(starts, run):
        if arrived is not None and node in leaves:
            if not has_values(arrived):
                raise UnavailableError(
                    "The lens cannot read these gradients' numbers, as with meta or sharded "
                    "tensors. Trace the model on plain tensors."
                )
            found[node] = arrived
    return found


def norm_of(gradients: Collection[Tensor]) -> float:
    summaries = [summary_of(each) for each in gradients]
    if any(each.nans for each in summaries):
        return math.nan
    return math.hypot(*(math.inf if each.infs else each.norm for each in summaries if each.count))


def cosines_of(gradients: Sequence[LeafGradients]) -> list[list[float]]:
    """Between each two of the gradients, taken as long vectors over all leaves."""
    products = torch.zeros(len(gradients), len(gradients), dtype=torch.float64)
    for leaf in dict.fromkeys(leaf for each in gradients for leaf in each):
        users = torch.tensor([index for index, each in enumerate(gradients) if leaf in each])
        rows = torch.stack([widened(dense(gradients[index][leaf])).flatten() for index in users])
        products[users[:, None], users] += (rows @ rows.mH).real.cpu()
    norms = products.diagonal().sqrt()
    return (products / norms[:, None] / norms).clamp(-1, 1).tolist()
