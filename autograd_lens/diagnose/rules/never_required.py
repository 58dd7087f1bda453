"""A gradient is wanted, but the tensors were frozen or never required one."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Op, Value
from autograd_lens.diagnose.drafts import Draft, listing, place, value_name
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import FREEZES
from autograd_lens.graph.findings import Severity

_REQUIRE = "Call `.requires_grad_()` on it before the forward pass."


def never_required(facts: Facts) -> Iterator[Draft]:
    told: set[object] = set()
    for within in facts.passes:
        if within in facts.explained_passes or within.location in told:
            continue
        hollow = all(value.leaf and value.producer for value in within.losses)
        constants = [value for value in within.wanted or () if not value.requires_grad]
        if not within.roots or (hollow and _was_computed(facts, within)):
            draft = _no_graph(facts, within)
        elif constants:
            draft = _constant(facts, constants[0], within, "there is no gradient to take for it")
        else:
            continue
        told.add(within.location)
        facts.explained_passes.add(within)
        yield draft
    if not told:
        yield from _too_late(facts)


def _was_computed(facts: Facts, within: Pass) -> bool:
    return len(facts.upstream(within)) > 2


def _no_graph(facts: Facts, within: Pass) -> Draft:
    upstream = facts.upstream(within)
    frozen = [value for value in upstream if value.leaf and not value.requires_grad]
    leaves = list({value.leaf: None for value in frozen if value.leaf})
    places = [facts.loss_place(within), facts.pass_place(within)]
    fix = "Call `requires_grad_(True)` on what should learn, before the forward pass."
    if leaves:
        message = f"Everything trainable behind the loss is frozen ({listing(leaves)}), "
        message += "so it has no graph."
        freezer = next((op for value in frozen if (op := _freezer(facts, value))), None)
        places[:0] = facts.at(freezer, "frozen here")
    elif (end := _last_tracked(facts, within)) is not None:
        leaves = facts.flow.leaves_below(end.outputs)
        message = (
            f"The loss has no graph, and the lens sees no way to it from {listing(leaves)}: "
            f"that ends at {value_name(end.outputs[0])}."
        )
        fix = "Compute the loss from that result, with torch's own operations."
        places[:0] = facts.at(end, "the way ends here")[:1]
    else:
        message = "Nothing that the loss is computed from requires a gradient, so it has no graph."
        inputs = [v for v in upstream if v.is_float and v.name and not facts.flow.parents(v)]
        inputs.sort(key=lambda value: not _is_wanted(facts, value, within))
        places[:0] = [at for value in inputs[:2] for at in facts.at(value.producer, "made here")]
    made = within.losses[0].producer
    if made is not None and made.switch is not None and made.switch.site is not None:
        places.insert(1, place(made.switch.site.location, "gradients switched off here"))
    severity: Severity = "error" if within.error else "warning"
    draft = Draft("grad-disabled", severity, message, fix, places, leaves)
    if made is not None:
        draft.box, draft.untracked = made, {made: []}
    return draft


def _last_tracked(facts: Facts, within: Pass) -> Op | None:
    """The latest call before the pass that leads back to a tensor which never gets a gradient."""
    end = within.op.index if within.op else facts.recording.op_count
    ops = (op for op in reversed(facts.flow.ops) if within.window_start <= op.index < end)
    last = next((op for op in ops if op.outputs and op.outputs[0].grad_fn is not None), None)
    leaves = facts.flow.leaves_below(last.outputs) if last else []
    return last if leaves and all(leaf in facts.starved for leaf in leaves) else None


def _is_wanted(facts: Facts, value: Value, within: Pass) -> bool:
    tensor, held = value.ref(), facts.recording.optimized or ()
    late = tensor is not None and (tensor.requires_grad or id(tensor) in held)
    return late or value in (within.wanted or ())


def _freezer(facts: Facts, value: Value) -> Op | None:
    """The call that took ``requires_grad`` from a parameter."""
    made = (each.producer for each in facts.flow.upstream([value]) if each.leaf is value.leaf)
    return next((op for op in made if op and op.name in (*FREEZES, "Parameter")), None)


def _too_late(facts: Facts) -> Iterator[Draft]:
    """Tensors that the loss used as constants, although their gradient is wanted."""
    held = facts.recording.optimized or set()
    reads = {read.value: read for read in facts.recording.grad_reads.values() if read.after}
    asked = {id(value.ref()) for value in reads if value.leaf is None or value.requires_grad}
    late = (
        {leaf for leaf in facts.trainable if not leaf.reached} - facts.connected - facts.explained
    )
    if not (held or asked or late):
        return
    wanted = held | asked
    drafts: dict[object, Draft] = {}
    for within in facts.passes:
        for value in facts.upstream(within):
            tensor = value.ref()
            if value.requires_grad or tensor is None or not value.is_float:
                continue
            now = facts.recording.values.known(tensor)
            if now is not None and now.leaf is not None and now.leaf in late:
                if _is_toggled(facts, value, now, within):
                    facts.explained.add(now.leaf)
                    continue
                draft = _constant(facts, value, within, "it gets none")
                draft.message = (
                    f"{value_name(now)} required no gradient yet when the forward pass used it."
                )
                draft.places[:0] = facts.at(now.producer, "required only from here on")
                drafts.setdefault(draft.places[0], draft).leaves.append(now.leaf)
            elif value.leaf is None and not tensor.requires_grad and id(tensor) in wanted:
                draft = _constant(facts, value, within, "its `.grad` stays None")
                drafts.setdefault(id(tensor), draft)
    yield from drafts.values()


def _is_toggled(facts: Facts, used: Value, now: Value, within: Pass) -> bool:
    """Whether a layer was only frozen for this pass, as a critic is in the generator's step."""
    if now.leaf is None or now.leaf.module is None or not facts.signal(within).alive:
        return False
    freezer, thawer = _freezer(facts, used), now.producer
    is_afterwards = bool(thawer and within.op and thawer.index > within.op.index)
    return is_afterwards or (freezer is not None and freezer.name in FREEZES)


def _constant(facts: Facts, value: Value, within: Pass, effect: str) -> Draft:
    made = _freezer(facts, value) or value.producer
    users = facts.flow.users.get(value, [])
    places = [*facts.at(made, "made here"), *facts.at(users[0] if users else None, "used here")]
    if made is not None and made.switch is not None and made.switch.site is not None:
        places.insert(1, place(made.switch.site.location, "gradients switched off here"))
    message = f"{value_name(value)} does not require a gradient, so {effect}."
    draft = Draft(
        "grad-disabled", "warning", message, _REQUIRE, [*places, facts.pass_place(within)]
    )
    draft.severity = "error" if within.error else "warning"
    draft.tensors = [value.label] if value.label else []
    return draft
