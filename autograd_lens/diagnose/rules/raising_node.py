"""A node raised in the backward pass: it has no derivative, or a hand-written one that fails."""

from __future__ import annotations

import re
from collections.abc import Iterator
from traceback import walk_tb

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.sources import locate
from autograd_lens.diagnose.drafts import Draft, op_name, place
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.rules.wrong_backward import backward_code, return_places
from autograd_lens.diagnose.signal import below

_NO_DERIVATIVE = re.compile(r"derivative for .* is not implemented")
_NO_SECOND = re.compile(r"derivative for '?(?:aten::)?(\w+)_backward\b")
_MATH_KERNEL = "Run it inside `with sdpa_kernel(SDPBackend.MATH):`, both from `torch.nn.attention`."
_UNDIFFERENTIABLE = (
    "Use a differentiable operation. For a step function such as `//`, pass the gradient through: "
    "`x + (step(x) - x).detach()`."
)
_ONE_EACH = (
    "Return one gradient for each argument of `forward`, in its order and with its shape, "
    "and None for what is no tensor."
)


def raising_node(facts: Facts) -> Iterator[Draft]:
    for within in facts.passes:
        if within.error is None or within in facts.explained_passes:
            continue
        node = _next_node(facts, within)
        if node is None:
            continue
        if draft := _second_derivative(facts, within.error) or _draft(node, within.error):
            facts.explained_passes.add(within)
            draft.places += [*facts.at(node.op, "called here"), facts.pass_place(within)]
            draft.leaves = [each.leaf for each in below([node]) if each.leaf]
            draft.box, draft.branch = node, [node]
            yield draft
            return


def _next_node(facts: Facts, within: Pass) -> LiveNode | None:
    """The node at which the engine stopped."""
    signal, ran = facts.signal(within), within.outgoing
    waiting = [node for node in signal.order if node not in ran and not node.is_leaf]
    if within.wanted is not None:
        wanted = {facts.node_of(value) for value in within.wanted}
        needed: set[LiveNode] = set()
        for node in reversed(signal.order):
            if any(target in needed or target in wanted for target in node.targets):
                needed.add(node)
        waiting = [node for node in waiting if node in needed]
    ready = [n for n in waiting if all(link.source in ran for link in signal.arriving.get(n, ()))]
    return max(ready, key=lambda node: node.sequence, default=None)


def _second_derivative(facts: Facts, error: BaseException) -> Draft | None:
    """The pass reached the backward of a node that can be differentiated only once."""
    nodes = [node for each in facts.passes if each.create_graph for node in each.outgoing]
    fix = "Write that step with simpler operations."
    if missing := _NO_SECOND.search(str(error)):
        name = missing[1].replace("_", "").lower() + "backward"
        nodes = [node for node in nodes if node.name.lower().startswith(name)]
        fix = _MATH_KERNEL if "attention" in name else fix
    elif "@once_differentiable" in str(error):
        nodes = [n for n in nodes if n.is_custom and hasattr(n.function.backward, "__wrapped__")]
        fix = "Remove `@once_differentiable`, and write `backward` with differentiable operations."
    else:
        return None
    if not nodes:
        return None
    message = f"{op_name(nodes[0].op, f'`{nodes[0].name}`')} has no second derivative here."
    return Draft("cut", "error", message, fix, facts.at(nodes[0].op, "differentiated twice"))


def _draft(node: LiveNode, error: BaseException) -> Draft | None:
    text = str(error).partition("\n")[0]
    if not node.is_custom:
        if not _NO_DERIVATIVE.search(text):
            return None
        message = f"Torch has no derivative for {op_name(node.op, f'`{node.name}`')} here."
        return Draft("cut", "error", message, _UNDIFFERENTIABLE, [])
    name = f"`{node.function.__name__}.backward`"
    if f"unction {node.name} returned a" in text and "nan values" not in text:
        message = f"{name} returned {text.partition(' returned ')[2].rstrip('.')}."
        return Draft(
            "wrong-backward", "error", message, _ONE_EACH, return_places(node.function)[:2]
        )
    code = backward_code(node.function)
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_code is code:
            at = place(locate(frame.f_code.co_filename, line, "backward"), "raises here")
            message = f"{name} raised {type(error).__name__}: {text.rstrip('.')}."
            fix = "Mend that line; `forward` must keep what it needs with `ctx.save_for_backward`."
            return Draft("wrong-backward", "error", message, fix, [at])
    return None
