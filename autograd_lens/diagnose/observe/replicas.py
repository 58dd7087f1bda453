"""What one rank sees of the others: a NaN that a reduction brought, or no reduction at all."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.observation import Observation, Phrase, Stage
from autograd_lens.diagnose.places import place


def observe(facts: Facts) -> Iterator[Observation]:
    yield from _received_nan(facts)
    yield from _unsynced(facts)


def _received_nan(facts: Facts) -> Iterator[Observation]:
    received = facts.recording.replicas.received_nan
    if received is None:
        return
    when = "in_backward" if received.backward_pass else "after_backward"
    yield Observation(
        Stage.NON_FINITE,
        "non-finite",
        Phrase("replicas.received", step=received.step),
        [place(received.backward, "this rank's backward")],
        received.leaves,
        [Phrase(f"replicas.{when}")],
        backward_pass=received.backward_pass,
        step=received.step,
        identity=Stage.NON_FINITE,
        rank=(-received.step, 2),  # It explains what others would blame on a hook or the update.
        inferred=True,
    )


def _unsynced(facts: Facts) -> Iterator[Observation]:
    replicas = facts.recording.replicas
    found = {
        leaf: each
        for leaf, each in replicas.unsynced.items()
        if replicas.in_ddp.get(id(leaf.tensor), 1) > 1
    }
    if not found:
        return
    first = min(found.values(), key=lambda each: each.update.step)
    backward, update = first.line.site, first.update
    places = [
        place(backward.location if backward else None, "the last backward"),
        place(update.site.location if update.site else None, "steps here"),
    ]
    cause, evidence = Phrase("replicas.unsynced", step=update.step), Phrase("replicas.silent")
    yield Observation(Stage.REPLICAS, "sync", cause, places, [*found], [evidence], step=update.step)
