"""A part of a model gets its gradient, but the optimizer that trains the rest does not hold it."""

from __future__ import annotations

from collections.abc import Iterator

from torch import nn

from autograd_lens.capture.flow import Leaf
from autograd_lens.diagnose.drafts import Draft, listing
from autograd_lens.diagnose.facts import Facts
from autograd_lens.graph.findings import Place


def unheld(facts: Facts) -> Iterator[Draft]:
    learning = [leaf for leaf in facts.trainable if leaf.moved and leaf not in facts.explained]
    held = [leaf for leaf in learning if facts.is_optimized(leaf)]
    left = [leaf for leaf in learning if leaf.module and not facts.is_optimized(leaf)]
    if held and not facts.recording.error:
        yield from _unregistered(facts, held, left)
        yield from _strangers(facts, held, [x for x in left if x not in facts.explained])


def _unregistered(facts: Facts, held: list[Leaf], left: list[Leaf]) -> Iterator[Draft]:
    """Layers in a plain list, which ``parameters()`` does not find."""
    trained = {id(leaf.tensor) for leaf in held}
    for owner in facts.recording.called_modules.values() if left else ():
        for name, thing in vars(owner).items():
            if name == "_modules" or type(thing) not in (list, tuple, dict):
                continue
            members = thing.values() if type(thing) is dict else thing
            hidden = {x for each in members if isinstance(each, nn.Module) for x in each.modules()}
            hidden -= set(owner.modules()) if hidden else set()
            leaves = [leaf for leaf in left if leaf.module in hidden] if hidden else []
            if leaves and not trained.isdisjoint(map(id, owner.parameters())):
                path = facts.recording.module_paths.get(id(owner), type(owner).__name__)
                message = (
                    f"`{path}.{name}` is a plain {type(thing).__name__}, so `parameters()` leaves "
                    "out its layers, and the optimizer never applies their gradients."
                )
                wrapper = "nn.ModuleDict" if type(thing) is dict else "nn.ModuleList"
                fix = f"Wrap the layers in `{wrapper}`."
                places = [*_whereabouts(facts, leaves[0]), *facts.step_places(trained)]
                yield Draft("unused", "warning", message, fix, places, leaves)


def _strangers(facts: Facts, held: list[Leaf], left: list[Leaf]) -> Iterator[Draft]:
    """A step whose optimizer also holds tensors that the trace never met."""
    trained = {id(leaf.tensor) for leaf in held}
    known = {id(leaf.tensor) for leaf in facts.recording.leaves}
    steps = [each for each in facts.recording.optimizer_steps.values() if each.held & trained]
    count = len({tensor for each in steps for tensor in each.held} - known)
    if not count:
        return
    models = {leaf.name.partition(".")[0] for leaf in held}
    leaves = [leaf for leaf in left if leaf.name.partition(".")[0] in models]
    what = f"The optimizer holds {count} tensor{'s' * (count > 1)} that this trace never used"
    places = facts.step_places(trained)
    if leaves:
        message = f"{what}, and not {listing(leaves)}, whose gradient it never applies."
        fix = "Make the optimizer after the last change to the model."
        places += _whereabouts(facts, leaves[0])
        yield Draft("unused", "warning", message, fix, places, leaves)
    else:
        yield Draft("unused", "note", f"{what}, so no gradient reaches them here.", "", places)


def _whereabouts(facts: Facts, leaf: Leaf) -> list[Place | None]:
    users = (op for value in facts.values_of.get(leaf, ()) for op in facts.flow.users[value])
    use = next((op for op in users if any(value.grad_fn for value in op.outputs)), None)
    return [facts.origin_place(leaf), *facts.at(use, "used here")[:1]]
