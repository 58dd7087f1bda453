"""Says whether the gradient reaches a tensor that the drawn graph does not show."""

from __future__ import annotations

from torch import Tensor

from autograd_lens.diagnose.drafts import Draft, op_name, sentence
from autograd_lens.diagnose.facts import Facts


def why_unboxed(facts: Facts, drafts: list[Draft], tensor: Tensor) -> str:
    value = facts.recording.values.known(tensor)
    if value is None:
        return "The trace never saw this tensor, so none of its gradients reach it."
    for draft in drafts:
        if value.leaf in draft.leaves:
            at = next((f" ({each})" for each in draft.places if each), "")
            return f"No. {sentence(draft.message)}{at}"
    used = any(value in facts.upstream(each) for each in facts.recording.passes)
    if tensor.requires_grad:
        after = facts.flow.downstream([value])
        for each in reversed(facts.recording.passes):
            for result in facts.upstream(each):
                for cut in facts.flow.cuts_into(result):
                    if cut.source in after:
                        at = f" ({cut.op.location})" if cut.op.location else ""
                        return f"No. It reaches the loss only through {op_name(cut.op)}{at}."
        return "No. It requires a gradient, but the loss was not computed from it."
    untracked = facts.flow.upstream([value], lambda each: not each.requires_grad)
    first = next((cut for each in untracked for cut in facts.flow.cuts_into(each)), None)
    if first is not None:
        at = f" ({first.op.location})" if first.op.location else ""
        return f"No. It comes from a value that left the graph at {op_name(first.op)}{at}."
    if not value.is_float:
        return f"No. A tensor of dtype {value.dtype} cannot have a gradient."
    if used:
        return "No. The loss uses it, but it does not require a gradient."
    return "No. It does not require a gradient."
