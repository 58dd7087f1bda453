"""A part of a model gets its gradient, but the optimizer that trains the rest does not hold it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from autograd_lens.capture.flow import Leaf
from autograd_lens.diagnose.drafts import Draft, listing
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import FREEZES
from autograd_lens.graph.findings import Place

_WRAPPERS: dict[type, tuple[str, str]] = {
    list: ("list", "nn.ModuleList"),
    tuple: ("tuple", "nn.ModuleList"),
    dict: ("dict", "nn.ModuleDict"),
    Tensor: ("tensor", "nn.Parameter"),
}


def unheld(facts: Facts) -> Iterator[Draft]:
    learning = [
        leaf for leaf in facts.recording.leaves if leaf.moved and leaf not in facts.explained
    ]
    held = [leaf for leaf in learning if facts.is_optimized(leaf)]
    left = [leaf for leaf in learning if leaf.module and not facts.is_optimized(leaf)]
    if held and not facts.recording.error:
        yield from _unregistered(facts, held, left)
        yield from _made_in_forward(facts, held)
        models = {leaf.name.partition(".")[0] for leaf in held if leaf.module}
        left = [x for x in left if x.is_parameter and x.name.partition(".")[0] in models]
        yield from _thawed(facts, held, [x for x in left if x not in facts.explained])
        yield from _strangers(facts, held, [x for x in left if x not in facts.explained])


def _unregistered(facts: Facts, held: list[Leaf], left: list[Leaf]) -> Iterator[Draft]:
    """Attributes of a trained module that ``parameters()`` does not find."""
    trained = {id(leaf.tensor) for leaf in held}
    left = [leaf for leaf in left if not (facts.is_probe(leaf) or facts.is_made_in_forward(leaf))]
    for owner in facts.recording.called_modules.values() if left else ():
        for name, thing in vars(owner).items():
            leaves = [] if name == "_modules" else _hidden_in(thing, owner, left)
            if leaves and not trained.isdisjoint(map(id, owner.parameters())):
                path = facts.recording.module_paths.get(id(owner), type(owner).__name__)
                form, wrapper = _WRAPPERS[type(thing)]
                message = (
                    f"`{path}.{name}` is a plain {form}, so `parameters()` leaves it out, "
                    "and the optimizer never applies its gradient."
                )
                places = [*_whereabouts(facts, leaves[0]), *facts.step_places(trained)]
                yield Draft(
                    "unused", "warning", message, f"Wrap it in `{wrapper}`.", places, leaves
                )


def _hidden_in(thing: Any, owner: nn.Module, left: list[Leaf]) -> list[Leaf]:
    if type(thing) is Tensor:
        # An input that was stored on the module is no weight.
        return [x for x in left if x.tensor is thing and not x.named_by_user]
    if type(thing) not in _WRAPPERS:
        return []
    members = thing.values() if type(thing) is dict else thing
    hidden = {x for each in members if isinstance(each, nn.Module) for x in each.modules()}
    hidden -= set(owner.modules()) if hidden else set()
    return [leaf for leaf in left if leaf.module in hidden] if hidden else []


def _made_in_forward(facts: Facts, held: list[Leaf]) -> Iterator[Draft]:
    trained = {id(leaf.tensor) for leaf in held}
    leaves = [
        leaf
        for leaf in facts.recording.leaves
        if leaf.is_parameter and leaf.moved and facts.is_made_in_forward(leaf)
        if leaf not in facts.explained and not facts.is_probe(leaf)
    ]
    made = leaves[-1].first.producer if leaves else None
    # Where a registered tensor goes without a gradient, that is the better story.
    rivals = [leaf for leaf in facts.starved if leaf not in facts.explained]
    if made and made.module and not rivals and trained & set(map(id, made.module.parameters())):
        message = "A parameter is made during the forward pass, so no optimizer holds it."
        fix = "Make layers and parameters once, in `__init__`, and only use them in `forward`."
        places = [*facts.at(made, "made here")[:1], *facts.step_places(trained)]
        yield Draft("unused", "warning", message, fix, places, leaves)


def _thawed(facts: Facts, held: list[Leaf], left: list[Leaf]) -> Iterator[Draft]:
    """Layers that were unfrozen after an optimizer had been made without them."""
    leaves = [x for x in left if x.latest.producer and x.latest.producer.name in FREEZES]
    steps = facts.step_places({id(leaf.tensor) for leaf in held})
    if leaves and steps:
        message = f"The optimizer does not hold {listing(leaves)}, so unfreezing trains nothing."
        fix = 'Add them with `optimizer.add_param_group({"params": ...})`.'
        places = [*facts.at(leaves[0].latest.producer, "unfrozen here"), *steps]
        yield Draft("unused", "warning", message, fix, places, leaves)


def _strangers(facts: Facts, held: list[Leaf], leaves: list[Leaf]) -> Iterator[Draft]:
    """A step whose optimizer also holds tensors that the trace never met."""
    trained = {id(leaf.tensor) for leaf in held}
    known = {id(leaf.tensor) for leaf in facts.recording.leaves}
    steps = [each for each in facts.recording.optimizer_steps.values() if each.held & trained]
    count = len({tensor for each in steps for tensor in each.held} - known)
    if not count:
        return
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
