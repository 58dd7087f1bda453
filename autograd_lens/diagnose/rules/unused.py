"""A trainable tensor never reaches the loss."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.diagnose.cut_wording import TRIP_FIX
from autograd_lens.diagnose.drafts import Draft, built_place, listing, op_name, value_name
from autograd_lens.diagnose.facts import LEFT_OUT, Facts
from autograd_lens.diagnose.signal import below
from autograd_lens.diagnose.terms import base_name
from autograd_lens.graph.findings import Place

_FREEZE = "If it is not meant to learn, freeze it with `requires_grad_(False)`."
_DERIVATIVES = "the loss uses only derivatives, which do not depend on them"
_ORDERINGS = frozenset({"gt", "ge", "lt", "le"})


def unused(facts: Facts) -> Iterator[Draft]:
    yield from _unused_inputs(facts)
    passes = [each for each in facts.training if each.roots]
    if not passes or facts.recording.error or any(each.error for each in facts.passes):
        return
    if facts.explained_passes.issuperset(passes):
        return
    within = passes[-1]
    end = within.op.index if within.op else facts.recording.op_count
    groups: dict[object, list[Leaf]] = {}
    ends = _path_ends(facts, end)
    for leaf in facts.starved:
        made = leaf.first.producer
        if leaf in facts.explained or (made is not None and made.index > end):
            continue
        reached = [ends[value] for value in facts.values_of.get(leaf, ()) if value in ends]
        last = max(reached, key=lambda op: op.index, default=None)
        groups.setdefault(last.location if last else _owner(facts, leaf), []).append(leaf)
    for leaves in groups.values():
        values = [value for leaf in leaves for value in facts.values_of.get(leaf, ())]
        last = max((ends[v] for v in values if v in ends), key=lambda op: op.index, default=None)
        draft = _dead_end(facts, leaves, last, within) if last else _idle(facts, leaves, within)
        draft = _branching(facts, leaves) or draft
        if reason := _excuse(facts, leaves, last, within):
            message = f"No gradient reaches {listing(leaves)}, which looks intended: {reason}."
            draft = Draft("unused", "note", message, "", draft.places, leaves)
        weights = any(len(leaf.first.shape) > 1 for leaf in leaves)
        if reason == _DERIVATIVES and weights:
            message = f"No gradient reaches {listing(leaves)}: {reason}."
            draft = Draft("unused", "note", message, "", draft.places, leaves)
        if draft.severity != "note" or last is not None or _is_in_model(facts, leaves[0]):
            yield draft


def _path_ends(facts: Facts, before: int) -> dict[Value, Op]:
    """For each tracked value, the last tracked call that its way leads to."""
    ends: dict[Value, Op] = {}
    if not facts.starved:
        return ends
    for op in reversed(facts.flow.ops):
        if op.index < before:
            for result in op.outputs:
                if result.grad_fn is not None:
                    last = ends.get(result, op)
                    for value in facts.flow.tracked_parents(result):
                        if value not in ends or ends[value].index < last.index:
                            ends[value] = last
    return ends


def _owner(facts: Facts, leaf: Leaf) -> object:
    """What the never-used leaves of one cause share: the line that built them, or their model."""
    built = built_place(facts.recording, leaf.module)
    if not _is_in_model(facts, leaf):
        return _root(leaf)
    return (built.file, built.line) if built else _root(leaf)


def _root(leaf: Leaf) -> str:
    return leaf.name.partition(".")[0]


def _is_in_model(facts: Facts, leaf: Leaf) -> bool:
    return leaf.module is not None and _root(leaf) in facts.learning_models


def _dead_end(facts: Facts, leaves: list[Leaf], last: Op, within: Pass) -> Draft:
    result = last.outputs[0]
    message = (
        f"The way from {listing(leaves)} ends at {value_name(result)}, which the loss does not use."
    )
    places = [*facts.at(last, "the way ends here")[:1], facts.loss_place(within)]
    places += [facts.pass_place(within), built_place(facts.recording, leaves[0].module)]
    fix = f"Use that result in the loss. {_FREEZE}"
    node = facts.node_of(result)
    draft = Draft("unused", "warning", message, fix, places, leaves, node)
    draft.branch = list(below([node], avoid=set(within.nodes))) if node else []
    return draft


def _idle(facts: Facts, leaves: list[Leaf], within: Pass) -> Draft:
    first = leaves[0]
    built = built_place(facts.recording, first.module)
    places: list[Place | None] = [built] if built else facts.at(first.first.producer, "made here")
    reads = [op for op in facts.users_of(first) if not _only_writes(facts, op, first)]
    message = f"The forward pass never uses {listing(leaves)}."
    left = bool(reads) and reads[-1].escaped is not None
    if left:
        message = (
            f"Only {op_name(reads[-1])} reads {listing(leaves)}, and takes its numbers out of "
            "torch, where no gradient can follow."
        )
    elif reads:
        message = f"Only {op_name(reads[-1])} reads {listing(leaves)}, and no loss uses that."
    if reads:
        places[:0] = facts.at(reads[-1], "read here")[:1]
    places += [*facts.at(_last_in_owner(facts, first), "its model ends here")[:1]]
    fix = f"{TRIP_FIX if left else 'Use it in the forward pass.'} {_FREEZE}"
    return Draft("unused", "warning", message, fix, [*places, facts.loss_place(within)], leaves)


def _only_writes(facts: Facts, op: Op, leaf: Leaf) -> bool:
    """Whether the call sets the leaf's numbers, directly or as ``weight.data.normal_()`` does."""
    if any(value.leaf is leaf for value in op.outputs):
        return True
    aliases = {value for value in op.outputs if value.memory is leaf.latest.memory}
    return bool(aliases) and any(not aliases.isdisjoint(later.written) for later in facts.flow.ops)


def _last_in_owner(facts: Facts, leaf: Leaf) -> Op | None:
    """The last call in the ``forward`` that could have used the leaf."""
    paths = facts.recording.module_paths
    best, longest = None, 0
    for op in facts.flow.ops:
        path = paths.get(id(op.module), "")
        owner = op.call.parent.module if op.call and op.call.parent else None
        for each in (path, paths.get(id(owner), "")):
            if each and len(each) >= longest and leaf.name.startswith(each + "."):
                best, longest = op, len(each)
    return best


def _excuse(facts: Facts, leaves: list[Leaf], last: Op | None, within: Pass) -> str:
    held = [facts.is_optimized(leaf) for leaf in leaves]
    if facts.is_left_out(leaves):
        return LEFT_OUT
    if within.kind == "lens":
        return "no loss was differentiated, and the lens's own pass does not lead there"
    if facts.recording.has_blind_spots:
        return "they may be used where the lens cannot look"
    resting = all(leaf.module is not None and not leaf.module.training for leaf in leaves)
    inputs = (leaf for leaf in facts.connected if leaf.moved and leaf.module is None)
    if resting and not any(held) and any(not leaf.is_parameter for leaf in inputs):
        return "their model is in eval mode, and the gradient is taken for an input"
    inner = {node.leaf for each in facts.passes if each.create_graph for node in each.nodes}
    reaching = {value.leaf for value in facts.upstream(within)} if inner else set()
    if (inner & reaching).issuperset(leaves):
        return _DERIVATIVES
    if last is not None:
        return ""
    first = leaves[0]
    users = facts.users_of(first)
    if first.module is not None and not any(held):
        if any(op.switch is not None and op.sources and not op.written for op in users):
            return "they are only used with gradients switched off"
        if _is_copy(facts, first.latest):
            return "they are a copy of other weights"
    decided = any(type(op.escaped) is not float for op in facts.trips.escapes)
    if decided and not users and facts.is_alternative(first):
        return "they belong to one of several alternatives, and the data chose others"
    return ""


def _is_copy(facts: Facts, value: Value) -> bool:
    return any(each.leaf not in (None, value.leaf) for each in facts.flow.upstream([value]))


def _branching(facts: Facts, leaves: list[Leaf]) -> Draft | None:
    """The leaves only decide a Python branch."""
    after = facts.flow.downstream(v for leaf in leaves for v in facts.values_of.get(leaf, ()))
    for op in facts.trips.escapes:
        test = op.inputs[0].producer
        if (
            op.name == "__bool__"
            and op.inputs[0] in after
            and test
            and base_name(test) in _ORDERINGS
        ):
            message = (
                f"{op_name(test)} only decides a Python branch, which has no gradient, "
                f"so none reaches {listing(leaves)}."
            )
            fix = "Blend both branches with a soft weight, such as `torch.sigmoid(x - threshold)`."
            places = [*facts.at(test, "compared here"), *facts.at(op, "decides here")]
            draft = Draft("cut", "warning", message, fix, places, leaves, test)
            draft.untracked = {test: list(test.sources)}
            return draft
    return None


def _unused_inputs(facts: Facts) -> Iterator[Draft]:
    """``autograd.grad`` was asked about a tensor that the output was not computed from."""
    for within in facts.passes:
        if "not have been used in the graph" not in str(within.error):
            continue
        if within in facts.explained_passes:
            continue
        used = set(within.nodes)
        for value in [each for each in within.wanted or () if facts.node_of(each) not in used][:1]:
            if value.leaf in facts.explained:
                continue
            message = f"The output was not computed from {value_name(value)}, so it has no "
            message += "gradient with respect to it."
            fix = (
                "Differentiate with respect to the very tensor that went into the forward pass, "
                "and index or reshape the gradient afterwards."
            )
            places = [*facts.at(value.producer, "made here"), facts.pass_place(within)]
            draft = Draft("unused", "error", message, fix, [*places, facts.loss_place(within)])
            draft.box, draft.tensors = facts.node_of(value), [value.label] if value.label else []
            yield draft
        return
