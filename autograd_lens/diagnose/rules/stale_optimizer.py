"""An optimizer still holds tensors that the model has since replaced."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.capture.forward.flow import Leaf
from autograd_lens.diagnose.drafts import Draft, listing
from autograd_lens.diagnose.facts import Facts


def stale_optimizer(facts: Facts) -> Iterator[Draft]:
    orphans = [leaf for leaf in facts.starved if _is_orphan(facts, leaf)]
    if not orphans:
        return
    newest = max(map(_made_at, orphans))
    successors = [
        leaf
        for leaf in facts.trainable
        if leaf.moved and not facts.is_optimized(leaf) and _made_at(leaf) > newest
    ]
    steps = facts.step_places({id(leaf.tensor) for leaf in orphans})
    if successors or not steps:  # An optimizer that was replaced with its model does no harm.
        facts.explained.update(orphans)
    if all(map(facts.is_made_in_forward, successors)):
        return
    places = [facts.origin_place(successors[0]), *steps]
    places += facts.at(orphans[0].first.producer, "what it holds was made here")[:1]
    message = (
        f"The optimizer holds tensors that no model uses any more, and not {listing(successors)}, "
        "which came later."
    )
    fix = "Make the optimizer after the last change to the model."
    yield Draft("unused", "warning", message, fix, places, successors)


def _is_orphan(facts: Facts, leaf: Leaf) -> bool:
    """Whether only an optimizer holds the leaf, and nothing was computed from it with a graph."""
    return not leaf.name and bool(facts.is_optimized(leaf)) and facts.tracked_use(leaf) is None


def _made_at(leaf: Leaf) -> int:
    return leaf.first.producer.index if leaf.first.producer else -1
