"""The gradient shrinks or grows by orders of magnitude on its way to a trainable tensor."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.diagnose.changes import PRODUCTS, steps_of
from autograd_lens.diagnose.drafts import Draft, listing, op_name, place
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.runaway import HUGE, RUNAWAY_FIX, runaway_until
from autograd_lens.diagnose.signal import NORMS, Signal
from autograd_lens.graph.findings import Kind, Place

_ORDERS = 5.0
"""Powers of ten over which a change counts."""
_TINY = 2e-5
_FIXES = {
    "vanishing": "Use residual connections or norm layers, activations that do not saturate, "
    "or a shorter chain; `nn.init.kaiming_normal_` keeps the scale of ReLU layers.",
    "exploding": "Shorten the chain by detaching every few steps, or start with smaller weights. "
    "`clip_grad_norm_` bounds the step, but does not mend its direction.",
}
_PRODUCT_FIX = (
    "The other factor of this product is far from 1 in size: normalise the data, and start "
    "weights at a scale of `fan_in ** -0.5`."
)
_NORM_FIX = (
    "A norm multiplies the gradient by its weight and divides it by the spread of its input: "
    "bring both near 1."
)
_SINGLE_FIXES = {
    "vanishing": "Bring its input into the range where it is steep, or work with logits or logs.",
    "exploding": "Keep its input out of the range where it is steep: normalise or clamp it, "
    "or give a divisor, a root or a logarithm a larger epsilon.",
}


def magnitude(facts: Facts) -> Iterator[Draft]:
    passes = [each for each in facts.passes if each not in facts.explained_passes]
    for kind in ("exploding", "vanishing"):
        drafts = (_stretch(facts, each, kind, passes) for each in passes if not each.error)
        draft = _divergence(facts) if kind == "exploding" else None
        draft = draft or next(filter(None, drafts), None)
        if draft is not None:
            yield draft


def _stretch(facts: Facts, within: Pass, kind: Kind, passes: list[Pass]) -> Draft | None:
    signal = facts.signal(within)
    sign = 1 if kind == "exploding" else -1
    ends = [
        node
        for node in signal.order
        if node.leaf and node in signal.alive and node.leaf not in facts.explained
        if (HUGE < signal.norms[node] < math.inf if sign > 0 else signal.norms[node] < _TINY)
    ]
    if sign < 0:
        others = [facts.signal(each) for each in passes]
        ends = [n for n in ends if all(each.norms.get(n, 0) < _TINY for each in others)]
    if not ends:
        return None
    parents, changes = steps_of(signal)
    totals: dict[LiveNode, float] = {}
    for node in signal.order:
        before = totals.get(parents[node], 0.0) if node in parents else 0.0
        totals[node] = max(0.0, before + sign * changes.get(node, 0.0))
    ends = sorted((node for node in ends if totals[node] >= _ORDERS), key=lambda n: -totals[n])
    if sign < 0:
        ends = _starving(signal, ends, parents, changes, totals)
    if not ends:
        return None
    chain = [ends[0]]
    while totals[chain[-1]] > 0:
        chain.append(parents[chain[-1]])
    shares: Counter[object] = Counter()
    steepest: dict[object, LiveNode] = {}
    for node in sorted(chain[:-1], key=lambda each: sign * changes[each]):
        source = parents[node]
        key = source.op.location if source.op else None
        shares[key] += sign * changes[node]  # type: ignore[assignment]
        steepest[key] = source
    culprits = [steepest[key] for key, share in shares.most_common(2) if share > 1]
    culprits = culprits or [parents[chain[0]]]
    worst = max(chain[:-1], key=lambda each: sign * changes[each])
    single = sign * changes[worst] > 0.7 * totals[ends[0]]
    if single:
        culprits.insert(0, parents[worst])
    if culprits[0] in facts.blamed:
        return None
    leaves = [node.leaf for node in ends if node.leaf]
    site = culprits[0].op.site if culprits[0].op else None
    name = op_name(culprits[0].op, culprits[0].name)
    rounds = {n.op for n in chain[1:] if n.op and n.op.site is site and op_name(n.op) == name}
    where = f"over {len(chain) - 1} nodes"
    if len(rounds) > 2 and _is_steady(
        [totals[n] for n in chain if n.op in rounds], totals[ends[0]]
    ):
        factor = 10 ** (totals[ends[0]] / len(rounds))
        where = f"by a factor of about {factor:.2g} in each of {len(rounds)} rounds with {name}"
    if single:
        where = f"mostly in {op_name(culprits[0].op, culprits[0].name)}"
    message = (
        f"The gradient's norm {'grows' if sign > 0 else 'falls'} from "
        f"{signal.norms[chain[-1]]:.2g} to {signal.norms[chain[0]]:.2g}, {where}, "
        f"on its way to {listing(leaves[:1])}"
    )
    message += f", the worst hit of {len(leaves)} tensors." if len(leaves) > 1 else "."
    is_chain = not single or "Rnn" in culprits[0].name  # One fused node for all steps.
    fix = (_FIXES if is_chain else _SINGLE_FIXES)[kind]
    if single and culprits[0].name.startswith(PRODUCTS):
        fix = _PRODUCT_FIX
    elif single and culprits[0].stem.endswith(NORMS):
        fix = _NORM_FIX
    places = _places(facts, culprits)
    return Draft(kind, "warning", message, fix, places, leaves, culprits[0], [*reversed(chain)])


def _is_steady(marks: list[float], total: float) -> bool:
    """Whether the typical round has its share of the change. The marks are running totals."""
    marks = sorted(set(marks))
    changes = [later - earlier for earlier, later in pairwise(marks)]
    return bool(changes) and median(changes) > total / len(marks) / 2


def _starving(
    signal: Signal,
    ends: list[LiveNode],
    parents: dict[LiveNode, LiveNode],
    changes: dict[LiveNode, float],
    totals: dict[LiveNode, float],
) -> list[LiveNode]:
    """Leaves out the side branches that small initial weights keep faint, as attention's queries.

    Such a branch rejoins activations that have a much larger gradient.
    """
    largest_below: dict[LiveNode, float] = {}
    for node in reversed(signal.order):
        inner = [each for each in node.targets if not each.is_leaf and each in signal.alive]
        norms = (max(signal.norms[each], largest_below[each]) for each in inner)
        largest_below[node] = max(norms, default=0.0)
    steepest: dict[LiveNode, float] = {}
    drops: dict[LiveNode, int] = {}
    aside: set[LiveNode] = set()
    for node in signal.order:
        if totals[node] > 0:
            parent = parents[node]
            steepest[node] = max(steepest.get(parent, 0.0), -changes[node])
            drops[node] = drops.get(parent, 0) + (changes[node] < -0.2)
            if parent in aside or largest_below[node] > 100 * signal.norms[node]:
                aside.add(node)
    return [
        node
        for node in ends
        if steepest[node] >= _ORDERS - 1
        or totals[node] >= 2 * _ORDERS
        or (node not in aside and (totals[node] >= _ORDERS + 1 or drops[node] >= 8))
    ]


def _places(facts: Facts, culprits: list[LiveNode]) -> list[Place | None]:
    op = culprits[0].op
    places = facts.at(op, "the gradient changes here")
    places += [
        at for node in culprits[1:] for at in facts.at(node.op, "and changes further here")[:1]
    ]
    made = next((value.producer for value in op.sources if value.grad_fn), None) if op else None
    if op is not None and op.call is not None and op.call.site is not None:
        places.append(place(op.call.site.location, "called here"))
    weights = [value for value in op.sources if value.leaf and value.requires_grad] if op else []
    if weights and len(culprits) < 2:
        places += facts.at(weights[0].producer, "its weight is set here")[:1]
    return places + facts.at(made, "its input")[:1]


def _divergence(facts: Facts) -> Draft | None:
    for within in reversed(facts.training):
        is_open = within.roots and within not in facts.explained_passes
        if is_open and (runaway := runaway_until(facts, within)):
            places = [*runaway.updates, facts.pass_place(within), facts.loss_place(within)]
            leaves = [node.leaf for node in within.nodes if node.leaf]
            message, root = f"{runaway.growth}.", within.roots[0][0]
            return Draft("exploding", "warning", message, RUNAWAY_FIX, places, leaves, root)
    return None
