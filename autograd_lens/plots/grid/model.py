"""The grid explorer's settings and numbers."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import Any

from autograd_lens import ops
from autograd_lens.errors import ArgumentError
from autograd_lens.plots import arguments as check
from autograd_lens.plots.grid.figures import drawn_points
from autograd_lens.plots.grid.page import grid_page
from autograd_lens.plots.grid.sampling import MODES, PADDINGS
from autograd_lens.plots.grid.state import GridState, checked_tensors
from autograd_lens.plots.page import Model, Page

FARTHEST_MOVE = 1e4


class GridModel(Model):
    def __init__(
        self,
        input: Any,
        grid: Any,
        grad_output: Any = None,
        device: check.DeviceLike = None,
        note: str = "",
        traced: bool = False,
        **settings: Any,
    ) -> None:
        like = next((each for each in (input, grid) if hasattr(each, "is_cuda")), None)
        tensors = checked_tensors(input, grid, grad_output, check.resolve_device(device, like))
        height, width = tensors[1].shape[1:3]
        self.state = GridState(*tensors, point=(height // 2, width // 2), note=note)
        self.update(**settings)
        if traced:
            self.state = replace(self.state, traced=self.state.settings)

    def settings(self) -> dict[str, Any]:
        state = self.state
        names = ("mode", "padding_mode", "align_corners", "sample", "channel", "point", "position")
        return {name: getattr(state, name) for name in names} | {
            "slice_along": "xy"[state.slice_axis],
            "device": state.images.device,
        }

    def update(self, **settings: Any) -> None:
        current = self.settings()
        check.known_settings(settings, current)
        new, old = current | settings, self.state
        device = check.resolve_device(new["device"])
        samples, channels = old.images.shape[:2]
        point = new["point"]
        if not isinstance(point, list | tuple) or len(point) != 2:
            raise ArgumentError(f"point must be the grid's (row, column), not {point!r}.")
        state = replace(
            old,
            images=old.images.to(device),
            grids=old.grids.to(device),
            grad_output=None if old.grad_output is None else old.grad_output.to(device),
            mode=check.one_of("mode", new["mode"], MODES),
            padding_mode=check.one_of("padding_mode", new["padding_mode"], PADDINGS),
            align_corners=check.flag("align_corners", new["align_corners"]),
            sample=check.whole("sample", new["sample"], 0, samples - 1),
            channel=check.whole("channel", new["channel"], 0, channels - 1),
            point=(
                check.whole("The point's row", point[0], 0, old.grids.shape[1] - 1),
                check.whole("The point's column", point[1], 0, old.grids.shape[2] - 1),
            ),
            slice_axis="xy".index(check.one_of("slice_along", new["slice_along"], ("x", "y"))),
        )
        if "position" in settings:
            position = check.reals("position", settings["position"], 2)
            if max(map(abs, position)) > FARTHEST_MOVE:
                problem = "is {}, but the image runs from −1 to 1."
                farthest = f"{max(position, key=abs):g}"
                raise check.SettingError("position", *map(problem.format, (position, farthest)))
            state = replace(state, moved=state.moved | {(state.sample, *state.point): position})
        self.state = state

    def change(self, control: str, value: Any) -> None:
        row, column = self.state.point
        if control in ("x", "y"):
            self._move_along("xy".index(control), value)
        elif control in ("row", "column"):
            self.update(point=(value, column) if control == "row" else (row, value))
        elif control == "reset":
            self.state = replace(self.state, moved={})
        else:
            self.update(**{control: value})

    def _move_along(self, axis: int, value: Any) -> None:
        position = [each if math.isfinite(each) else 0.0 for each in self.state.position]
        position[axis] = value
        self.update(position=position)

    def point(self, plot: str, x: float, y: float, dragging: bool) -> None:
        if plot == "slice":
            self._move_along(self.state.slice_axis, round(x, 4))
        elif dragging:
            self.update(position=(round(x, 4), round(y, 4)))
        else:
            self._pick_nearest(x, y)

    def _pick_nearest(self, x: float, y: float) -> None:
        sampling = self.state.sampling
        candidates = [self.state.point, *map(tuple, drawn_points(sampling).tolist())]
        rows, columns = zip(*candidates, strict=True)
        pitch = sampling.grid.new_tensor([sampling.pitch(0), sampling.pitch(1)])
        offsets = (sampling.grid[rows, columns] - sampling.grid.new_tensor([x, y])) / pitch
        self.update(point=candidates[int(offsets.norm(dim=1).nan_to_num(math.inf).argmin())])

    def numbers(self) -> dict[str, Any]:
        state, sampling = self.state, self.state.sampling
        positions, values, slopes = sampling.slice_through(
            state.point, state.channel, state.slice_axis, state.mode
        )
        return {
            "grid": sampling.grid.clone(),
            "output": sampling.output.clone(),
            "grid_gradient": sampling.grid_gradient.clone(),
            "input_gradient": sampling.input_gradient(slice(None)),
            "share_outside": sampling.outside.double().mean().item(),
            "value": state.value,
            "gradient": state.gradient,
            "neighbours": [asdict(neighbour) for neighbour in state.neighbours],
            "slice_positions": positions.flatten(),
            "slice_values": values.flatten(),
            "slice_derivatives": slopes.flatten(),
            "backend": ops.backend(state.images.device),
        }

    def page(self) -> Page:
        return grid_page(self.state)
