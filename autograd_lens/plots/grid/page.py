"""The grid explorer's controls, cards and words."""

from __future__ import annotations

import math

from autograd_lens.plots.drawing import number, percent, vector
from autograd_lens.plots.grid import figures
from autograd_lens.plots.grid.sampling import MODES, PADDINGS, either
from autograd_lens.plots.grid.state import GridState
from autograd_lens.plots.page import (
    Card,
    Control,
    Fact,
    Page,
    Plot,
    Table,
    device_control,
    options,
)

SHAPES = {
    "nearest": "nearest is a staircase: its derivative is zero, and undefined at the steps.",
    "bilinear": "bilinear has a kink at every pixel centre, where its derivative jumps.",
    "bicubic": "bicubic is smooth: its derivative has no jumps.",
}


def grid_page(state: GridState) -> Page:
    sampling = state.sampling
    outside, count = int(sampling.outside.sum()), sampling.outside.numel()
    still = count - int(either(sampling.grid_gradient != 0).sum())
    pixel = [sampling.pixel(axis, state.position[axis]) for axis in (0, 1)]
    place = f"at {vector(state.position)}: column {number(pixel[0])}, row {number(pixel[1])}"
    facts = [
        Fact(f"Value of point {list(state.point)}", number(state.value), place),
        Fact("Its grid gradient", vector(state.gradient), "with respect to (x, y)"),
        Fact("Samples outside the image", percent(outside / count), f"{outside:,} of {count:,}"),
        Fact("Samples with zero gradient", percent(still / count), f"{still:,} of {count:,}"),
    ]
    subtitle = (
        f'F.grid_sample(input, grid, mode="{state.mode}", padding_mode="{state.padding_mode}", '
        f"align_corners={state.align_corners})"
    )
    return Page("Grid explorer", subtitle, _controls(state), facts, _cards(state), _notes(state))


def _index_sliders(*sliders: tuple[str, str, int, int]) -> list[Control]:
    return [
        Control(name, label, "slider", value, low=0, high=count - 1)
        for name, label, value, count in sliders
        if count > 1
    ]


def _controls(state: GridState) -> list[Control]:
    samples, channels = state.images.shape[:2]
    return [
        Control("mode", "Mode", "segments", state.mode, options("nearest", *MODES[::2])),
        Control("padding_mode", "Padding", "segments", state.padding_mode, options(*PADDINGS)),
        Control("align_corners", "align_corners", "toggle", state.align_corners),
        *_index_sliders(
            ("sample", "Sample", state.sample, samples),
            ("channel", "Channel", state.channel, channels),
        ),
        device_control(state.images.device),
    ]


def _cards(state: GridState) -> list[Card]:
    source = "the traced one" if state.traced else "the one given"
    goal = "the loss" if state.is_as_traced else "L = Σ grad_output × output"
    if state.grad_output is None:
        source, goal = "all ones", "L, the sum of the outputs"
    height, width = state.grids.shape[1:3]
    x, y = (round(value, 4) if math.isfinite(value) else None for value in state.position)
    placing = (
        *([Control("row", "Row", "number", state.point[0])] if height > 1 else []),
        *([Control("column", "Column", "number", state.point[1])] if width > 1 else []),
        Control("x", "x", "number", x, step=0.05),
        Control("y", "y", "number", y, step=0.05),
        Control(
            "reset", "Put points back", "button", refusal="" if state.moved else "None has moved"
        ),
    )
    along = Control("slice_along", "Along", "segments", "xy"[state.slice_axis], options("x", "y"))
    return [
        Card(
            "image",
            "The gradient with respect to the grid",
            f"Drag a point. Arrows show which way to move it to raise {goal}; the longest are "
            "cut short. The dotted square runs from −1 to 1.",
            (Plot("image", figures.image_figure(state), "drag"),),
        ),
        Card(
            "input_gradient",
            "The gradient with respect to the input",
            f"Each sample hands its grad_output ({source}) to its neighbours, by their weights. "
            "Blank pixels receive zero.",
            (Plot("input_gradient", figures.input_gradient_figure(state)),),
        ),
        Card(
            "slice",
            "A slice through the point",
            f"{SHAPES[state.mode]} Shading is outside the image.",
            (Plot("slice", figures.slice_figure(state), "drag"),),
            (along,),
        ),
        Card(
            "chain",
            "From grad_output to the grid",
            _chain_caption(state),
            controls=placing,
            table=_chain_table(state) if state.neighbours else None,
        ),
    ]


def _chain_caption(state: GridState) -> str:
    if not state.neighbours:
        return "This point reads no pixel of the image."
    gradient = state.sampling.grad_output[:, state.point[0], state.point[1]].tolist()
    if len(gradient) == 1:
        first = f"grad_output = {number(gradient[0])}, so ∂L/∂w = {number(gradient[0])} × pixel."
    else:
        listed = vector(gradient) if len(gradient) <= 4 else f"{len(gradient)} numbers"
        first = f"grad_output = {listed}, and ∂L/∂w sums grad_output × pixel over the channels."
    return (
        f"The value is Σ w × pixel. {first} "
        "Each pixel adds ∂L/∂w × ∂w/∂(x, y), and the sum is the point's grid gradient."
    )


def _chain_table(state: GridState) -> Table:
    rows = tuple(
        (
            f"[{each.row}, {each.column}]",
            number(each.value, 3),
            number(each.weight, 3),
            number(each.weight_gradient, 3),
            vector(each.weight_slope, 3),
            vector(each.grid_gradient, 3),
        )
        for each in state.neighbours
    )
    total = number(sum(each.weight for each in state.neighbours), 3)
    header = ("at", "pixel", "w", "∂L/∂w", "∂w/∂(x, y)", "product")
    return Table(header, rows, ("sum", "", total, "", "", vector(state.gradient)))


def _notes(state: GridState) -> list[str]:
    sampling = state.sampling
    notes = [state.note] if state.note else []
    if state.traced and not state.is_as_traced:
        notes.append(
            "This is no longer the traced call, but grad_output is still the traced one. The "
            "gradients shown are those of Σ grad_output × output, and may differ from the loss's."
        )
    if (stride := figures.pixel_stride(sampling)) > 1:
        notes.append(
            f"Thinned for display: a cell is {stride} × {stride} pixels, showing their mean in the "
            "image and their largest gradient beside it. The numbers use every pixel."
        )
    drawn, count = len(figures.drawn_points(sampling)), sampling.outside.numel()
    if drawn < count:
        notes.append(f"Thinned for display: {drawn:,} of {count:,} points are drawn.")
    if hidden := int(either(~(sampling.grid.abs() <= figures.FARTHEST)).sum()):
        notes.append(
            f"{hidden:,} of the points are not finite or lie beyond ±{figures.FARTHEST:g}, out of "
            "view. grid_sample expects positions from −1 to 1, not pixel indices."
        )
    return notes
