"""How to keep each operation from making NaN or Inf."""

from __future__ import annotations

import torch

from autograd_lens.capture.forward.flow import OPTIMIZER_STEP, Op
from autograd_lens.diagnose.terms import base_name

_FIXES = {
    ("log", "log2", "log10", "log1p", "xlogy"): (
        "Keep its input above zero with `clamp_min(1e-12)`; after a softmax or a sigmoid, "
        "use `log_softmax` or `logsigmoid`."
    ),
    ("sqrt", "rsqrt"): "Keep its input above zero, as in `x.clamp_min(1e-12).sqrt()`.",
    ("pow",): "Keep its base above zero, as in `x.clamp_min(1e-12) ** p`.",
    ("std", "norm", "hypot", "atan2"): (
        "Keep its input away from zero with a small constant, as in `(x.var() + 1e-12).sqrt()`."
    ),
    ("div", "truediv", "rtruediv", "rdiv", "reciprocal"): (
        "Keep the divisor away from zero, as in `x / d.clamp_min(1e-12)`, before any `where`."
    ),
    ("exp", "expm1", "cosh", "sinh"): (
        "Bound its input with `clamp(max=...)` before it, or use `softplus` or `logsumexp`."
    ),
    ("acos", "asin", "arccos", "arcsin", "atanh", "acosh"): (
        "Keep its input strictly inside its domain, as in `x.clamp(-1 + 1e-6, 1 - 1e-6)`."
    ),
    ("softmax", "log_softmax", "logsumexp", "multi_head_attention_forward"): (
        "Leave one position unmasked in each row, or add -1e9 to the scores in place of -inf."
    ),
    ("linalg_svd", "svd", "linalg_eigh", "linalg_eig"): (
        "The vectors have no derivative where two values are equal: start from a matrix with "
        "distinct ones, or use only the values."
    ),
    ("logdet",): (
        "The determinant must be above zero. For the logarithm of its size, use "
        "`torch.linalg.slogdet(x).logabsdet`."
    ),
    ("cross_entropy", "nll_loss"): (
        "Check that not every label is ignored, and that no label's score is -inf."
    ),
    ("kl_div",): (
        "Its target holds probabilities and its input their logarithms. For a target of "
        "logarithms, pass `log_target=True`."
    ),
    ("ctc_loss",): (
        "A target that is longer than its input cannot be aligned: check the lengths, "
        "or pass `zero_infinity=True`."
    ),
}
_BY_NAME = {name: fix for names, fix in _FIXES.items() for name in names}


def remedy(op: Op | None) -> str:
    """Empty where no remedy is known."""
    if op is None:
        return "Clean the data before it is used, for instance with `torch.nan_to_num`."
    name = base_name(op)
    results = [value.summary for value in op.outputs if value.summary]
    if op.name == OPTIMIZER_STEP:
        if any(value.dtype is torch.float16 for value in op.outputs):
            return (
                "Keep the parameters in float32, and use `torch.autocast`: in float16, "
                "an optimizer's small constants, such as Adam's `eps`, round to zero."
            )
        return "Lower the learning rate, or clip the gradients before the step."
    if any(0 in value.shape for value in op.sources):
        return "Its input has no elements: skip it then, or divide a sum by `max(count, 1)`."
    if name in ("std", "var", "std_mean", "var_mean") and any(each.nans for each in results):
        return "One element has no spread: skip such a batch, as `drop_last=True` does."
    given = [value.summary for value in op.sources if value.summary]
    if name == "mul" and any(each.infs for each in given) and any(each.zeros for each in given):
        return "Zero times an infinity is NaN: mask with a finite number such as -1e9."
    halves = any(value.dtype is torch.float16 for value in op.outputs)
    grows = name not in _BY_NAME or name in ("pow", "exp", "norm")
    if halves and grows and any(each.infs for each in results):
        return "Compute this part in float32 or bfloat16: float16 ends at 65504."
    if name == "pow" and any(type(each) in (int, float) and each >= 1 for each in op.args[1:]):
        return "" if any(each.infs for each in results) else _BY_NAME[name]
    return _BY_NAME.get(name, "")
