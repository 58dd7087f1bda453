"""Tells the story of a guilty cut: its words, its places, and what to draw."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.diagnose.cut_wording import (
    FUNCTIONAL_FIX,
    LOOKUP_FIX,
    TRIP_FIX,
    is_cast,
    is_rebinding,
    wording,
)
from autograd_lens.diagnose.drafts import Draft, op_name, place
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import Cut, way_from
from autograd_lens.diagnose.signal import below
from autograd_lens.diagnose.terms import base_name
from autograd_lens.graph.findings import Place

_MOST_DRAWN = 40
_LOOKUPS = frozenset({"getitem", "gather", "embedding", "index_select", "take", "take_along_dim"})
_ROUNDINGS = frozenset({"round", "floor", "ceil", "trunc"})


@dataclass(eq=False)
class Suspect:
    """The cuts that one line makes on the way to one loss."""

    cuts: list[Cut]
    within: Pass
    leaves: dict[Leaf, None] = field(default_factory=dict)

    @property
    def cut(self) -> Cut:
        return self.cuts[0]


def cut_places(facts: Facts, cut: Cut) -> list[Place | None]:
    switch = cut.op.switch
    if switch is None or switch.site is None or wording(cut).kind == "cut":
        back = facts.at(cut.reentry, "comes back here")[:1]
        return [*facts.at(cut.op, "leaves the graph here"), *back]
    off = place(switch.site.location, "gradients switched off here")
    ran = facts.at(cut.op, "not recorded")
    return [*ran, off] if is_rebinding(cut) else [off, *ran]


def cut_draft(
    facts: Facts, at: Suspect, effect: str, leaves: list[Leaf], others: list[Suspect]
) -> Draft:
    first = at.cut
    kind, what, fix = wording(first)
    way = way_from(first.result, facts.upstream(at.within))
    places = cut_places(facts, first)
    if first.op.is_function:
        inside = [op for op in facts.recording.ops if op.enclosing is first.op]
        use = next((op for op in inside if first.source in op.inputs), None)
        places += facts.at(use, "used here")[:1]
    if is_cast(first):
        back = next((value.producer for value in way if value.is_float), None)
        if back is not None and base_name(back) in _LOOKUPS:
            fix = LOOKUP_FIX
        made = first.source.producer
        if made is not None and base_name(made) in _ROUNDINGS:
            what += f" ({op_name(made)} before it is flat as well)"
            places += facts.at(made, "flat here")[:1]
    written = next((v for v in way[1:3] if v.leaf and v.leaf.module and v.producer), None)
    if written is not None and kind == "cut" and first.source.leaf is None:
        fix = FUNCTIONAL_FIX
    for value in way[1:]:
        op = value.producer
        if op is not None and op.name == "grad" and not (op.kwargs or {}).get("create_graph"):
            fix += " Take the inner gradient with `create_graph=True`."
            places += facts.at(op, "gradient taken here")
            break
    rewrap = next((v.producer for v in way if v.leaf and v.producer is not first.op), None)
    if kind == "cut" and _outruns_optimizer(facts, first.source, way):
        what = f"this makes a new `{first.source.name}`, which no optimizer holds"
        effect = "the old one gets no more gradients"
        fix = "Change it in place, with `copy_` or `clamp_` inside `with torch.no_grad():`."
    if rewrap is not None and rewrap.location != first.op.location:
        places += facts.at(rewrap, f"{op_name(rewrap)} starts a new graph")
    places += [each for other in others[:2] for each in cut_places(facts, other.cut)[:1]]
    places.append(facts.loss_place(at.within))
    drawn = _drawn(facts, at)
    nodes = [node for each in at.cuts if (node := facts.node_of(each.source))]
    branch = below(nodes, avoid=set(at.within.nodes))
    trips = (
        each
        for earlier, value in pairwise([first.source, *way])
        for each in facts.flow.trips.get(value, ())
        if each[0].inputs[0] is earlier
    )
    trip = next(trips, None)
    if trip is not None and first.reentry is None:
        what += " and the lens infers that its numbers return from outside torch"
        fix = TRIP_FIX
        places.insert(1, place(trip[1].location, "comes back here"))
    draft = Draft(kind, "warning", f"{what}, so {effect}.", fix, places, leaves)
    draft.box, draft.branch, draft.untracked = first.op, [*drawn, *branch], drawn
    draft.inferred = trip is not None
    return draft


def _outruns_optimizer(facts: Facts, old: Value, way: list[Value]) -> bool:
    """Whether a leaf's variable is bound to a new leaf, which the optimizers in sight lack."""
    if old.leaf is None or not old.name:
        return False
    namesakes = (v.leaf for v in way if v.leaf and v.leaf is not old.leaf and v.name == old.name)
    return any(facts.is_optimized(leaf) is False for leaf in namesakes)


def _drawn(facts: Facts, at: Suspect) -> dict[Op, list[Value]]:
    """The calls that make the cut, and those on the value's way back into the graph."""
    drawn: dict[Op, list[Value]] = {}
    for cut in at.cuts:
        if len(drawn) >= _MOST_DRAWN:
            break
        drawn.setdefault(cut.op, []).append(cut.source)
        way = way_from(cut.result, facts.upstream(at.within))
        for earlier, value in zip([cut.source, *way], way[:_MOST_DRAWN], strict=False):
            if value.grad_fn is not None:
                break
            if value.producer is not None:
                inputs = drawn.setdefault(value.producer, [])
                if earlier not in inputs:
                    inputs.append(earlier)
    return drawn
