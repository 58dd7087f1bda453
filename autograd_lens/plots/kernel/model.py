"""The kernel explorer's settings and numbers."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

import torch

from autograd_lens import ops
from autograd_lens.errors import ArgumentError
from autograd_lens.plots import arguments as check
from autograd_lens.plots.kernel import libraries
from autograd_lens.plots.kernel.convolution import convolution_code
from autograd_lens.plots.kernel.curves import frequency_response, kernel_of, nyquist
from autograd_lens.plots.kernel.figures import frequencies_for
from autograd_lens.plots.kernel.page import kernel_page
from autograd_lens.plots.kernel.resize import Resize, nearest_flags
from autograd_lens.plots.kernel.state import KernelState, variants
from autograd_lens.plots.page import Model, Page

RESIZE_SETTINGS = (
    "in_size",
    "out_size",
    "mode",
    "scale_factor",
    "align_corners",
    "antialias",
    "recompute_scale_factor",
    "device",
)
MAX_DENSE = 2**24


def _checked_gradient(value: Any, resize: Resize) -> torch.Tensor:
    """``grad_output`` as (planes, *out_size)."""
    gradient = check.private_copy("grad_output", value, resize.device)
    if tuple(gradient.shape[-resize.dimensions :]) != resize.out_size:
        raise ArgumentError(
            f"grad_output has shape {tuple(gradient.shape)}, but the output's size is "
            f"{resize.out_size}. Pass a tensor whose shape ends with that."
        )
    return gradient.reshape(-1, *resize.out_size)


class KernelModel(Model):
    def __init__(
        self,
        resize: Resize,
        compare: Any = (),
        grad_output: Any = None,
        note: str = "",
        *,
        traced: bool = False,
    ) -> None:
        gradient = None if grad_output is None else _checked_gradient(grad_output, resize)
        self.state = KernelState(
            resize,
            axis_index=resize.dimensions - 1,
            index=resize.out_size[-1] // 2,
            grad_output=gradient,
            note=note,
            traced=resize if traced else None,
        )
        # Lanczos forces antialias on, which is not the user's choice for the other modes.
        self._chosen_antialias = resize.antialias and resize.mode != "lanczos"
        self.update(compare=compare)

    def settings(self) -> dict[str, Any]:
        state = self.state
        settings = {name: getattr(state.resize, name) for name in RESIZE_SETTINGS}
        if state.resize.scale_factor:
            settings["out_size"] = None
        return settings | {
            "compare": state.compare,
            "axis": state.axis_index,
            "output_pixel": state.index if state.side == "output" else None,
            "input_pixel": state.index if state.side == "input" else None,
            "plane": state.plane,
        }

    def update(self, **settings: Any) -> None:
        check.known_settings(settings, self.settings())
        old = self.state
        resize = self._resize({k: v for k, v in settings.items() if k in RESIZE_SETTINGS})
        count = resize.dimensions
        axis_index = old.axis_index if count == old.resize.dimensions else -1
        axis_index = check.whole("axis", settings.get("axis", axis_index), -count, count - 1)
        offered = variants(count)
        compare = settings.get("compare", [name for name in old.compare if name in offered])
        names = compare if isinstance(compare, list | tuple) else [compare]
        planes = 1 if old.grad_output is None else len(old.grad_output)
        state = replace(
            old,
            resize=resize,
            axis_index=axis_index % count,
            compare=tuple(check.one_of("compare", name, offered) for name in names),
            plane=check.whole("plane", settings.get("plane", old.plane), 0, planes - 1),
        )
        # The picked pixel keeps its place along the axis when the sizes change.
        index = math.floor((old.index + 0.5) * state.pixel_count / old.pixel_count)
        state = replace(state, index=index)
        for side in ("input", "output"):
            if (pixel := settings.get(f"{side}_pixel")) is not None:
                state = replace(state, side=side)
                index = check.whole(f"{side}_pixel", pixel, 0, state.pixel_count - 1)
                state = replace(state, index=index)
        self.state = state
        if "antialias" in settings and resize.mode != "lanczos":
            self._chosen_antialias = resize.antialias

    def _resize(self, given: dict[str, Any]) -> Resize:
        old = self.state.resize
        if not given:
            return old
        merged = {name: self.settings()[name] for name in RESIZE_SETTINGS}
        if given.get("out_size") is not None:
            merged |= {"scale_factor": None, "recompute_scale_factor": False}
        if given.get("scale_factor") is not None:
            merged["out_size"] = None
        if isinstance(mode := given.get("mode"), str):
            # Flags that the new mode can't take give way, unless they were passed with it.
            flags = nearest_flags(mode, old.dimensions, old.align_corners, self._chosen_antialias)
            merged["align_corners"], merged["antialias"] = flags or (False, False)
        merged |= given
        if not isinstance(merged["in_size"], list | tuple):
            merged["in_size"] = (merged["in_size"],) * old.dimensions
        return Resize.checked(**merged | {"device": check.resolve_device(merged["device"])})

    def change(self, control: str, value: Any) -> None:
        state, resize = self.state, self.state.resize
        if control in ("out_size", "scale_factor") and value is None:
            raise check.SettingError(control, "must be a number, not None.")
        if control in ("in_size", "out_size", "scale_factor") and not state.uniform:
            values = list(getattr(resize, control) or [1.0] * resize.dimensions)
            values[state.axis_index] = value
            self.update(**{control: values})
        elif control == "target":
            if check.one_of(control, value, ("size", "scale_factor")) == "size":
                self.update(out_size=resize.out_size)
            else:
                pairs = zip(resize.in_size, resize.out_size, strict=True)
                self.update(scale_factor=[_factor(before, after) for before, after in pairs])
        elif control == "axis":
            self.update(axis=state.axis_names.index(check.one_of(control, value, state.axis_names)))
        elif control == "side":
            side = check.one_of(control, value, ("input", "output"))
            self._pick(side, state.position)
        elif control == "pixel":
            self.update(**{f"{state.side}_pixel": value})
        else:
            self.update(**{control: value})

    def _pick(self, side: str, position: float) -> None:
        axis = self.state.axis
        if side == "output":
            position = (position - axis.centre(0)) / (axis.step or 1)
        last = (axis.out_size if side == "output" else axis.in_size) - 1
        self.update(**{f"{side}_pixel": min(max(round(position), 0), last)})

    def point(self, plot: str, x: float, y: float, dragging: bool) -> None:
        state = self.state
        if plot == "pixels":
            self._pick("input" if y > 0.5 else "output", x)
        elif plot == "matrix":
            self._pick(state.side, x if state.side == "input" else state.axis.centre(y))
        elif plot == "gradient":
            self._pick("input", x if state.axis_index == state.resize.dimensions - 1 else y)

    def numbers(self) -> dict[str, Any]:
        state = self.state
        axis, resize = state.axis, state.resize
        frequencies = frequencies_for(axis)
        small = max(axis.in_size, axis.out_size) * axis.out_size <= MAX_DENSE
        return {
            "kernel": kernel_of(axis, state.output).name,
            "out_size": resize.out_size,
            "weights": state.weights,
            "matrix": axis.rows(range(axis.out_size)) if small else None,
            "output_centres": axis.centre(torch.arange(axis.out_size, dtype=torch.float64)),
            "frequencies": torch.from_numpy(frequencies),
            "response": torch.from_numpy(frequency_response(axis, frequencies)),
            "nyquist": nyquist(axis),
            "input_gradient": self._input_gradient(),
            "share_without_gradient": resize.share_without_gradient,
            "equals_pillow": libraries.pillow(resize).equal,
            "equals_opencv": libraries.opencv(resize).equal,
            "convolution": convolution_code(resize),
            "backend": ops.backend(resize.device),
        }

    def _input_gradient(self) -> torch.Tensor | None:
        if (real := self.state.real_gradient) is not None:
            return real.clone()
        resize = self.state.resize
        if math.prod(resize.in_size) > MAX_DENSE:
            return None
        received = [axis.received for axis in resize.axes]
        return functools.reduce(lambda a, b: a[..., None] * b, received).clone()

    def page(self) -> Page:
        return kernel_page(self.state)


def _factor(in_size: int, out_size: int) -> float:
    """A short scale factor that gives ``out_size``, which torch rounds down to."""
    factor = math.ceil(out_size / in_size * 1e6) / 1e6
    return factor if math.floor(in_size * factor) == out_size else factor + 1e-6
