"""A part of a model gets its gradient, but the optimizer that trains the rest does not hold it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from autograd_lens.capture.forward.flow import Leaf
from autograd_lens.diagnose.drafts import Draft, listing
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import FREEZES
from autograd_lens.diagnose.signal import below
from autograd_lens.graph.findings import Place

_REGISTRIES = ("_modules", "_parameters")


class _Hidden(NamedTuple):
    leaves: list[Leaf]
    form: str
    fix: str


def unheld(facts: Facts) -> Iterator[Draft]:
    learning = [
        leaf for leaf in facts.recording.leaves if leaf.moved and leaf not in facts.explained
    ]
    held = [leaf for leaf in learning if facts.is_optimized(leaf)]
    left = [leaf for leaf in learning if not facts.is_optimized(leaf)]
    if held and not facts.recording.error:
        trained = {id(leaf.tensor) for leaf in held}
        yield from _unregistered(facts, trained, left)
        yield from _made_in_forward(facts, trained)
        models = {leaf.name.partition(".")[0] for leaf in held if leaf.module}
        left = [x for x in left if x.is_parameter and x.name.partition(".")[0] in models]
        yield from _thawed(facts, trained, [x for x in left if x not in facts.explained])
        yield from _strangers(facts, trained, [x for x in left if x not in facts.explained])


def _unregistered(facts: Facts, trained: set[int], left: list[Leaf]) -> Iterator[Draft]:
    """Attributes of a trained module that ``parameters()`` does not find."""
    left = [x for x in left if not (facts.is_probe(x) or facts.is_made_in_forward(x))]
    for owner in facts.recording.called_modules.values() if left else ():
        for name, thing in vars(owner).items():
            hidden = None if name in _REGISTRIES else _hidden_in(facts, thing, owner, left)
            if hidden and hidden.leaves and trained & set(map(id, owner.parameters())):
                path = facts.recording.module_paths.get(id(owner), type(owner).__name__)
                message = (
                    f"`{path}.{name}` is {hidden.form}, so `parameters()` leaves it out, "
                    "and the optimizer never applies its gradient."
                )
                places = [*_whereabouts(facts, hidden.leaves[0]), *facts.step_places(trained)]
                yield Draft("unused", "warning", message, hidden.fix, places, hidden.leaves)


def _hidden_in(facts: Facts, thing: Any, owner: nn.Module, left: list[Leaf]) -> _Hidden | None:
    value = facts.recording.values.known(thing) if type(thing) is Tensor else None
    if value is not None and value.leaf is not None:
        # An input that was stored on the module is no weight.
        leaves = [x for x in left if x is value.leaf and not x.named_by_user]
        return _Hidden(leaves, "a plain tensor", "Wrap it in `nn.Parameter`.")
    if value is not None and value.producer is None and (node := facts.node_of(value)):
        behind = {each.leaf for each in below([node])}
        leaves = [x for x in left if x in behind and x.is_parameter and not x.name]
        fix = "Call `nn.Parameter` last, on the result of `.to()` or a reshape."
        return _Hidden(leaves, "computed from a parameter", fix)
    if type(thing) not in (list, tuple, dict):
        return None
    members = list(thing.values() if type(thing) is dict else thing)
    form, ending = f"a plain {type(thing).__name__}", "Dict" if type(thing) is dict else "List"
    if layers := {x for each in members if isinstance(each, nn.Module) for x in each.modules()}:
        layers -= set(owner.modules())
        leaves = [leaf for leaf in left if leaf.module in layers]
        return _Hidden(leaves, form, f"Wrap it in `nn.Module{ending}`.")
    weights = {id(each) for each in members if isinstance(each, nn.Parameter)}
    leaves = [x for x in left if id(x.tensor) in weights and x.module is None] if weights else []
    return _Hidden(leaves, form, f"Wrap it in `nn.Parameter{ending}`.")


def _made_in_forward(facts: Facts, trained: set[int]) -> Iterator[Draft]:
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


def _thawed(facts: Facts, trained: set[int], left: list[Leaf]) -> Iterator[Draft]:
    """Layers that were unfrozen after an optimizer had been made without them."""
    leaves = [x for x in left if x.latest.producer and x.latest.producer.name in FREEZES]
    steps = facts.step_places(trained)
    if leaves and steps:
        message = f"The optimizer does not hold {listing(leaves)}, so unfreezing trains nothing."
        fix = 'Add them with `optimizer.add_param_group({"params": ...})`.'
        places = [*facts.at(leaves[0].latest.producer, "unfrozen here"), *steps]
        yield Draft("unused", "warning", message, fix, places, leaves)


def _strangers(facts: Facts, trained: set[int], leaves: list[Leaf]) -> Iterator[Draft]:
    """A step whose optimizer also holds tensors that the trace never met."""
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
    return [facts.origin_place(leaf), *facts.at(facts.tracked_use(leaf), "used here")[:1]]
