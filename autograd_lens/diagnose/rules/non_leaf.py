"""``.grad`` was wanted of a computed tensor, which keeps none."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.capture.forward.flow import Value
from autograd_lens.diagnose.drafts import Draft, op_name, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import way_from
from autograd_lens.graph.findings import Place, Severity

_TRAIN = "To train it, compute its value first and call `.detach().requires_grad_()` last."
_READ = "To read its gradient, call `.retain_grad()` on it before `backward`."
_UPDATE = "Update the leaf in place: `with torch.no_grad(): x -= rate * x.grad`."


def non_leaf(facts: Facts) -> Iterator[Draft]:
    told: set[object] = set()
    for read in facts.recording.grad_reads.values():
        value = read.value
        computed = value.requires_grad and value.leaf is None
        if computed and not read.retains_grad and read.after and value.producer not in told:
            told.add(value.producer)
            here = facts.at(read.op, "`.grad` read here")
            yield _draft(facts, value, "its `.grad` stays None", "warning", here)
    lost = [value for value in _lost_parameters(facts) if value.producer not in told]
    if "non-leaf Tensor" in str(facts.recording.error):
        for value in (lost or _near_leaves(facts))[:1]:
            yield _draft(facts, value, "an optimizer cannot take it", "error", [])
    elif facts.training:
        for value in {each.producer and each.producer.location: each for each in lost}.values():
            effect = "its gradient goes to a parameter that no module or optimizer holds"
            yield _draft(facts, value, effect, "warning", [])


def _lost_parameters(facts: Facts) -> list[Value]:
    """Results of ``nn.Parameter(...).to(...)`` and the like: the parameter itself has no name."""
    found = []
    for leaf in facts.recording.leaves:
        made = leaf.first.producer
        if made is None or not leaf.is_parameter or leaf.name or facts.is_optimized(leaf):
            continue
        users = facts.flow.users.get(leaf.first, [])
        if len(users) == 1 and users[0].location == made.location:
            found += [value for value in users[0].outputs if value.grad_fn is not None]
    return found


def _near_leaves(facts: Facts) -> list[Value]:
    """The named, computed tensors that come from a leaf alone, those from a nameless one first."""
    found = [
        value
        for op in reversed(facts.flow.ops)
        for value in op.outputs
        if value.grad_fn is not None and value.name and value.ref() is not None
    ]
    return sorted(found[:64], key=lambda v: any(x.name for x in facts.flow.leaves_below([v])))


def _draft(
    facts: Facts, value: Value, effect: str, severity: Severity, also: list[Place | None]
) -> Draft:
    links = facts.flow.tracked_upstream([value])
    leaf = next((each for each in links if each.leaf is not None), None)
    way = way_from(leaf, links) if leaf else []
    first = facts.at(way[1].producer, "first computed from a leaf here") if len(way) > 1 else []
    places = [*facts.at(value.producer, "computed here"), *first[:1], *also]
    name = f"`{value.name}`" if value.name else "this tensor"
    is_activation = any(each.leaf and each.leaf.module for each in links)
    named = leaf is not None and leaf.label not in ("", value.name) and not is_activation
    origin = f" from {value_name(leaf)}" if leaf and named else ""
    fix = _READ if is_activation else f"{_TRAIN} {_READ}"
    if leaf is not None and leaf.leaf and leaf.leaf.reached and leaf.label == value.name != "":
        made_from = facts.flow.upstream([value])
        if any(each.producer and each.producer.name == "grad" for each in made_from):
            fix = _UPDATE
    message = (
        f"{name} is computed{origin} by {op_name(value.producer)} and is no leaf, so {effect}."
    )
    draft = Draft("non-leaf", severity, message, fix, places, box=facts.node_of(value))
    draft.tensors = [value.name] if value.name else []
    return draft
