"""The operators under ``torch.ops.autograd_lens``, with fake implementations and derivatives.

``torch.library.custom_op`` is avoided: its first call imports torch._dynamo, which takes seconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from autograd_lens.ops import arguments, backends, sampling_twin, statistics, taps

_LIBRARY = torch.library.Library("autograd_lens", "DEF")

_RESIZE_OPTIONS = "float[]? scales, str mode, bool align_corners, bool antialias"


def is_transformed() -> bool:
    """Whether forward mode or ``torch.func`` is on. Registered formulas serve neither."""
    return not torch.compiler.is_compiling() and (
        forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    )


def resize(x: Tensor, transposed: bool, sizes: Sequence[int], *options: Any) -> Tensor:
    """Call ``interpolate`` or its transpose. ``sizes`` are the result's spatial sizes."""
    if is_transformed():
        return _TransformableResize.apply(x, _Call(transposed, sizes, options))
    return _resize_operator(transposed)(x, sizes, *options)


def _resize_operator(transposed: bool) -> Any:
    operators = torch.ops.autograd_lens
    return operators.interpolate_backward.default if transposed else operators.interpolate.default


def _checked_sizes(
    transposed: bool, x: Tensor, sizes: Sequence[int], *options: Any
) -> tuple[Sequence[int], Sequence[int]]:
    """The spatial sizes before and after the forward resize."""
    arguments.check_dense_float("The tensor", x)
    arguments.check_image_shape("The tensor's shape", x.shape)
    before, after = (sizes, x.shape[2:]) if transposed else (x.shape[2:], sizes)
    arguments.check_resize(before, after, *options)
    return before, after


def _memory_format(x: Tensor) -> torch.memory_format:
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    if last is not None and not x.is_contiguous() and x.is_contiguous(memory_format=last):
        return last
    return torch.contiguous_format


def _resize_fake(transposed: bool, x: Tensor, sizes: Sequence[int], *options: Any) -> Tensor:
    _checked_sizes(transposed, x, sizes, *options)
    shape = (*x.shape[:2], *sizes)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_memory_format(x))


def _resize_real(
    transposed: bool, x: Tensor, sizes: Sequence[int], scales: Any, *options: Any
) -> Tensor:
    if not x.numel() or 0 in sizes:
        return _resize_fake(transposed, x, sizes, scales, *options).zero_()
    before, after = _checked_sizes(transposed, x, sizes, scales, *options)
    arguments.check_storage("The tensor", x)
    axes = taps.axes_of(tuple(before), tuple(after), scales and tuple(scales), *options)
    layout = _memory_format(x)
    wide = x.contiguous(memory_format=layout).to(arguments.WORKING_DTYPE[x.dtype])
    result = backends.kernels_for(x.device).resize(wide, axes, transposed)
    return result.contiguous(memory_format=layout).to(x.dtype)


def _resize_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.sizes, ctx.options = inputs[0].shape[2:], inputs[2:]


def _resize_backward(transposed: bool, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return resize(grad, not transposed, ctx.sizes, *ctx.options), None, None, None, None, None


class _Call:
    """The arguments of a resize, in a form that ``torch.func`` does not look into."""

    def __init__(self, transposed: bool, sizes: Sequence[int], options: tuple[Any, ...]) -> None:
        self.transposed, self.sizes, self.options = transposed, sizes, options

    def __call__(self, x: Tensor) -> Tensor:
        return resize(x, self.transposed, self.sizes, *self.options)


class _TransformableResize(torch.autograd.Function):
    """A linear map is its own tangent map, and a mapped axis is one more batch axis."""

    @staticmethod
    def forward(x: Tensor, call: _Call) -> Tensor:
        return _resize_operator(call.transposed)(x, call.sizes, *call.options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.sizes, ctx.call = inputs[0].shape[2:], inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return resize(grad, not ctx.call.transposed, ctx.sizes, *ctx.call.options), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return ctx.call(tangent)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], x: Tensor, call: _Call) -> tuple[Tensor, int]:
        x = x.movedim(in_dims[0], 0)
        return call(x.flatten(0, 1)).unflatten(0, x.shape[:2]), 0


def _field_fake(
    input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    arguments.check_sampling(input, grid, mode, padding_mode)
    shape = (*input.shape[:2], *grid.shape[1:3])
    return input.new_empty(shape), input.new_empty((*shape, 2))


def _field_real(input: Tensor, grid: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    if not input.numel() or not grid.numel():
        return _field_fake(input, grid, *options)
    arguments.check_sampling(input, grid, *options[:2])
    arguments.check_storage("input", input)
    arguments.check_storage("grid", grid)
    wide = arguments.WORKING_DTYPE[input.dtype]
    output, field = backends.kernels_for(input.device).grid_sample_field(
        input.to(wide).contiguous(), grid.to(wide).contiguous(), *options
    )
    return output.to(input.dtype).contiguous(), field.to(input.dtype).contiguous()


def _field_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _field_backward(ctx: Any, grad_output: Tensor, grad_field: Tensor) -> tuple[Tensor | None, ...]:
    grads = sampling_twin.grid_sample_field_backward(
        grad_output, grad_field, *ctx.saved_tensors, *ctx.options
    )
    return *grads, None, None, None


def _summarize_fake(x: Tensor) -> Tensor:
    return x.new_empty(8, dtype=torch.float64)


def _summarize_real(x: Tensor) -> Tensor:
    return statistics.as_tensor(statistics.measure(x), x.device)


def _summarize_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.mark_non_differentiable(output)


def _register(schema: str, real: Any, fake: Any, backward: Any, context: Any) -> None:
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"autograd_lens::{name}", fake, lib=_LIBRARY)
    torch.library.register_autograd(
        f"autograd_lens::{name}", backward, setup_context=context, lib=_LIBRARY
    )


for _transposed, _signature in (
    (False, "interpolate(Tensor input, SymInt[] output_size"),
    (True, "interpolate_backward(Tensor grad_output, SymInt[] input_size"),
):
    _register(
        f"{_signature}, {_RESIZE_OPTIONS}) -> Tensor",
        partial(_resize_real, _transposed),
        partial(_resize_fake, _transposed),
        partial(_resize_backward, _transposed),
        _resize_context,
    )
_register(
    "grid_sample_field(Tensor input, Tensor grid, str mode, str padding_mode, bool align_corners)"
    " -> (Tensor, Tensor)",
    _field_real,
    _field_fake,
    _field_backward,
    _field_context,
)
_register(
    "summarize(Tensor x) -> Tensor",
    _summarize_real,
    _summarize_fake,
    lambda ctx, grad: None,
    _summarize_context,
)
