"""An optimizer takes its steps without ever finding a gradient."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.diagnose.drafts import Draft, listing, place
from autograd_lens.diagnose.facts import Facts


def idle_step(facts: Facts) -> Iterator[Draft]:
    steps = list(facts.recording.optimizer_steps.values())
    fed = {tensor for each in steps if each.is_fed for tensor in each.held}
    backwards = [each for each in facts.passes if each.kind == "backward"]
    moved = [leaf for leaf in facts.recording.leaves if leaf.moved and leaf not in facts.explained]
    if facts.recording.error or not moved:
        return
    for step in steps:
        if step.held & fed:
            continue
        leaves = [leaf for leaf in moved if id(leaf.tensor) in step.held]
        starved = [leaf for leaf in facts.starved if id(leaf.tensor) in step.held]
        # Tensors that still belong to a model are unused, which is another rule's story.
        is_stale = not (fed or facts.explained or any(leaf.module for leaf in starved))
        follows_backward = step.after is not None and step.after.kind == "backward"
        if leaves and not facts.recording.steps:
            why = f"no backward pass gives {listing(leaves)} one"
            fix = "Call `loss.backward()`, with its parentheses, before the step."
        elif leaves and follows_backward:
            why = f"that of {listing(leaves)} was cleared after the backward pass"
            fix = "Keep the order `zero_grad()`, `backward()`, `step()`."
        elif follows_backward and is_stale:
            leaves = moved
            facts.explained.update(starved)
            why = f"the optimizer holds other tensors than {listing(leaves)}"
            fix = "Make the optimizer after the model, from the parameters that are trained."
        else:
            continue
        places = [place(step.site.location, "steps here"), *map(facts.pass_place, backwards[-1:])]
        message = f"The optimizer's step finds no gradient, because {why}."
        yield Draft("unused", "warning", message, fix, places, leaves)
