"""What to say about each way of leaving the graph, and how to mend it."""

from __future__ import annotations

from typing import NamedTuple

from autograd_lens.capture.forward.flow import ARRAY
from autograd_lens.diagnose.drafts import op_name, value_name
from autograd_lens.diagnose.flow import Cut
from autograd_lens.diagnose.intent import DISCRETE_DRAWS, is_draw
from autograd_lens.diagnose.terms import base_name
from autograd_lens.graph.findings import Kind

_CASTS = frozenset({"long", "int", "short", "byte", "char", "to", "type", "type_as"})
_WRAPS = frozenset({"tensor", "Tensor", "new_tensor", "Variable", "Parameter", "as_tensor"})
TRIP_FIX = (
    "Keep it a tensor: use torch's functions in place of `math` and numpy, "
    "and `torch.stack` to gather tensors."
)
_SOFT_SIZE = (
    "A size or an index has no derivative. Weigh all positions by a soft mask, such as "
    "`torch.sigmoid(length - torch.arange(n))`."
)
LOOKUP_FIX = (
    "An index has no derivative. Interpolate between the neighbouring entries with weights made "
    "from the fractional part, as `grid_sample` does, or weigh all entries by a softmax."
)
FUNCTIONAL_FIX = (
    "Compute with the tensor itself: pass it to the layer's functional form, such as `F.linear` "
    "or `F.embedding`, or to `torch.func.functional_call`."
)
_CHOICES = frozenset({"argmax", "argmin", "max", "min", "topk"})
_STRAIGHT_THROUGH = "`soft + (hard - soft).detach()`"


class Wording(NamedTuple):
    kind: Kind
    what: str
    """A clause that names the cause."""
    fix: str


def wording(cut: Cut) -> Wording:
    op, name = cut.op, base_name(cut.op)
    call, source = op_name(op), value_name(cut.source)
    if cut.reentry is not None:
        if type(op.escaped) is int:
            what = f"{source} becomes a Python integer, which the lens infers the loss to depend on"
            return Wording("cut", what, _SOFT_SIZE)
        form = "an array" if op.escaped is ARRAY else "Python numbers"
        return Wording(
            "cut",
            f"{source} leaves torch as {form} and, the lens infers, comes back as a constant",
            TRIP_FIX,
        )
    if op.is_function:
        return _function_wording(cut)
    if is_draw(cut):
        return Wording(
            "cut",
            "`sample()` draws without a gradient",
            "Draw with `rsample()`, or write `mean + std * torch.randn_like(std)`.",
        )
    if name == "normal":
        return Wording(
            "cut",
            f"{call} draws values whose derivative is zero",
            "Write the draw as `mean + std * torch.randn_like(std)`.",
        )
    if name in DISCRETE_DRAWS:
        return Wording(
            "cut",
            f"{call} draws discrete values, which pass no gradient back to {source}",
            "Use `F.gumbel_softmax(logits, hard=True)`, or weigh its `log_prob` by a reward.",
        )
    if name == "grad" and (op.kwargs or {}).get("create_graph"):
        return Wording(
            "cut",
            "this derivative is a constant, as that of a linear function is",
            "Its own derivative is zero: use zeros where `requires_grad` is False, "
            "or differentiate a function that is not linear.",
        )
    if name == "grad":
        return Wording(
            "cut",
            "this gradient is taken without `create_graph=True`",
            "Take it with `torch.autograd.grad(..., create_graph=True)`.",
        )
    if name == "set_data" or (op.written and cut.result.leaf is not None):
        return Wording(
            "cut",
            f"only the numbers of {source} are written into {value_name(cut.result)}",
            FUNCTIONAL_FIX,
        )
    if name in ("detach", "data"):
        return _detach_wording(cut)
    if op.switch is not None:
        return _switch_wording(cut)
    if name == "Parameter":
        return Wording("cut", f"`nn.Parameter` makes a new leaf of {source}", FUNCTIONAL_FIX)
    if name in _WRAPS:
        return Wording(
            "cut",
            f"{call} wraps the numbers of {source} in a new tensor without a history",
            "Use the tensor itself; to gather several, use `torch.stack`.",
        )
    if not cut.result.is_float:
        return _discrete_wording(cut)
    return Wording(
        "cut",
        f"{call} passes no gradient back to {source}",
        "Compute this value with a differentiable operation.",
    )


def _detach_wording(cut: Cut) -> Wording:
    source = value_name(cut.source)
    if cut.source.leaf is not None and cut.source.leaf.is_parameter:
        return Wording(
            "cut",
            f"a detached copy of {source} is taken here",
            "Compute with the parameter itself. To run a module on other weights, "
            "use `torch.func.functional_call`.",
        )
    return Wording(
        "cut",
        f"{op_name(cut.op)} takes {source} out of the graph",
        "Use the tensor itself here, and detach only what is logged or serves as a target.",
    )


def _switch_wording(cut: Cut) -> Wording:
    assert cut.op.switch is not None
    how = cut.op.switch.how
    if is_rebinding(cut):
        return Wording(
            "grad-disabled",
            f"under `{how}`, this makes a new `{cut.result.name}` that requires no gradient",
            f"Update it in place: `{cut.result.name} -= ...`.",
        )
    if cut.op.switch.site is None and how == "no_grad":  # The lens did not see what did it.
        return Wording(
            "grad-disabled",
            f"with gradients off, autograd does not record {op_name(cut.op)} "
            f"on {value_name(cut.source)}",
            "Run this part inside `with torch.enable_grad():`.",
        )
    return Wording(
        "grad-disabled",
        f"`{how}` keeps autograd from recording {op_name(cut.op)} on {value_name(cut.source)}",
        f"Run this part outside `{how}`. If these tensors are meant to be frozen, "
        "say so with `requires_grad_(False)`.",
    )


def _function_wording(cut: Cut) -> Wording:
    if cut.source not in cut.op.inputs and cut.op.switch is None:
        if base_name(cut.op) == "CheckpointFunction":
            return Wording(
                "grad-disabled",
                "a reentrant checkpoint records nothing when no input of it requires a gradient",
                "Pass `use_reentrant=False`.",
            )
        return Wording(
            "cut",
            f"{op_name(cut.op)} uses {value_name(cut.source)} without being given it",
            "Pass the tensor to `apply`, and return its gradient from `backward`.",
        )
    return Wording(
        "cut" if cut.op.switch is None else "grad-disabled",
        f"{op_name(cut.op)} passes no gradient back to {value_name(cut.source)}",
        "Return a floating-point tensor from it, with gradients enabled.",
    )


def _discrete_wording(cut: Cut) -> Wording:
    call, source = op_name(cut.op), value_name(cut.source)
    dtype = str(cut.result.dtype).removeprefix("torch.")
    if dtype == "bool":
        return Wording(
            "cut",
            f"{call} turns {source} into true and false, which have no gradient",
            "Use a soft version such as `torch.sigmoid(x - threshold)`, "
            f"or keep the hard values with {_STRAIGHT_THROUGH}.",
        )
    if is_cast(cut):
        return Wording(
            "cut",
            f"{call} casts {source} to {dtype}, and integers have no gradient",
            "Drop the cast. If the values must be whole, use `x + (x.round() - x).detach()`.",
        )
    if cut.op.written:
        return Wording(
            "cut",
            f"{call} writes {source} into a tensor of {dtype}, and integers have no gradient",
            "Make that tensor with a floating-point dtype.",
        )
    if base_name(cut.op) not in _CHOICES:
        return Wording(
            "cut",
            f"{call} turns {source} into integers, which have no gradient",
            "Train on a smooth stand-in: a rank or a count becomes one when each comparison "
            "in it is replaced by `torch.sigmoid(a - b)`.",
        )
    return Wording(
        "cut",
        f"{call} turns {source} into indices, which have no gradient",
        "Weigh the choices by a softmax, or keep the hard choice with "
        "`F.gumbel_softmax(scores, hard=True)`.",
    )


def is_cast(cut: Cut) -> bool:
    return base_name(cut.op) in _CASTS and not cut.result.is_float


def is_rebinding(cut: Cut) -> bool:
    """Whether a variable that held a leaf now holds an untracked update of it."""
    leaf = cut.source.leaf
    return leaf is not None and bool(cut.result.name) and cut.result.name == cut.source.name
