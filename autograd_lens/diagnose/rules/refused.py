"""Errors that torch raises in the forward pass for the sake of the gradient."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_lens.capture.forward.flow import Op
from autograd_lens.diagnose.drafts import Draft, op_name, place, value_name
from autograd_lens.diagnose.facts import Facts

_VIEW_ERRORS = ("is a view and", "view was created in", "being modified inplace")


def refused(facts: Facts) -> Iterator[Draft]:
    op = facts.recording.failed_op
    if op is None or op.error is None or op.error is not facts.recording.error or not op.inputs:
        return
    draft = _draft(facts, op, str(op.error))
    if draft is not None:
        draft.box, draft.untracked = op, {op: list(op.inputs)}
        yield draft


def _draft(facts: Facts, op: Op, error: str) -> Draft | None:
    call, first = op_name(op), op.inputs[0]
    here = facts.at(op, "raises here")
    if "nference tensor" in error:
        value = next((each for each in op.inputs if each.version < 0), first)
        made = value.producer
        switch = made.switch if made else None
        off = place(switch.site.location, "inference mode") if switch and switch.site else None
        return Draft(
            "grad-disabled",
            "error",
            f"{value_name(value)} was made under `inference_mode`, so {call} cannot use it here.",
            "Use `torch.no_grad()` in place of `inference_mode`, or use a `.clone()` of it.",
            [off, *facts.at(made, "made here"), *here],
        )
    if "leaf Variable that requires grad" in error:
        return Draft(
            "in-place",
            "error",
            f"{call} writes into {value_name(first)}, but a trainable leaf cannot be overwritten "
            "while autograd records.",
            "For an update, write under `torch.no_grad()`. For a result that is filled in, "
            "make the tensor without `requires_grad=True`.",
            [*here, *facts.at(first.producer, "made here")],
        )
    if any(mark in error for mark in _VIEW_ERRORS):
        writers = [each.memory.write.producer for each in op.inputs if each.memory.write]
        return Draft(
            "in-place",
            "error",
            f"{value_name(first)} is a view whose changes autograd cannot follow, "
            "and it was written in place.",
            "Make a new tensor in place of writing, or `.clone()` the view first.",
            [
                *here,
                *facts.at(first.producer, "view made here"),
                *facts.at((*writers, None)[0], ""),
            ],
        )
    if "numpy() on Tensor that requires grad" in error:
        return Draft(
            "cut",
            "error",
            f"{value_name(first)} requires a gradient, which numpy cannot carry.",
            "If the gradient must flow, use torch's functions; if not, call `.detach()` first.",
            here,
        )
    if "floating point" in error and "can require gradients" in error:
        dtype = str(first.dtype).removeprefix("torch.")
        return Draft(
            "grad-disabled",
            "error",
            f"{value_name(first)} has the dtype {dtype}, which cannot have a gradient.",
            "Convert it with `.float()` first. For token ids, differentiate their embeddings.",
            [*here, *facts.at(first.producer, "made here")],
        )
    if "only change requires_grad flags of leaf" in error:
        return Draft(
            "non-leaf",
            "error",
            f"{value_name(first)} is computed, so its `requires_grad` cannot be set.",
            "Use `.detach()` for a copy without a gradient; a computed tensor needs no flag.",
            [*here, *facts.at(first.producer, "computed here")],
        )
    return None
