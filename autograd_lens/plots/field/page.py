"""The gradient field's controls, cards and words."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from autograd_lens.plots.drawing import number, percent, vector
from autograd_lens.plots.field.figures import curve_figure, field_figure
from autograd_lens.plots.field.state import FieldState
from autograd_lens.plots.field.survey import Survey
from autograd_lens.plots.page import Card, Control, Fact, Page, Plot, device_control


def field_page(state: FieldState) -> Page:
    names = " and ".join(variable.name for variable in state.variables)
    hint = "Arrows point uphill. " if len(state.variables) == 2 else ""
    subtitle = f"Over {names}. {hint}Click a plot to start gradient descent there."
    by_function = [_cards(state, index) for index in range(len(state.surveys))]
    # The page has two columns. Two functions stand side by side, each above its differences.
    pairs = (by_function[at : at + 2] for at in range(0, len(by_function), 2))
    cards = [card for pair in pairs for row in zip(*pair, strict=True) for card in row]
    page = Page("Gradient field", subtitle, _controls(state), [], cards, _notes(state))
    page.progress = state.progress
    return page


def _controls(state: FieldState) -> list[Control]:
    survey, letters = state.surveys[0], "xy"[: len(state.variables)]
    region = survey.region
    nudges = [float(f"{width / 20:.1g}") for width in region.widths]
    controls = [
        Control(f"{letter}lim.{end}", f"{letter} {word}", "number", span[end], step=nudge)
        for letter, span, nudge in zip(letters, region.spans, nudges, strict=True)
        for end, word in enumerate(("from", "to"))
    ]
    rate = state.learning_rate
    start = state.starts[-1] if state.starts else (None, None)
    descent = [
        *(
            Control(f"start.{axis}", f"Start {letter}", "number", start[axis], step=nudges[axis])
            for axis, letter in enumerate(letters)
        ),
        Control("learning_rate", "Learning rate", "number", rate, step=(rate or 0.1) / 4),
        Control("steps", "Steps", "number", state.steps, step=10),
        Control("clear", "Clear paths", "button", refusal="" if state.starts else "There are none"),
    ]
    return [
        *controls,
        Control("resolution", "Resolution", "number", region.resolution, step=10),
        device_control(survey.evaluator.device, "autograd"),
        *(replace(control, row="descent") for control in descent),
    ]


def _extent(part: int, count: int) -> str:
    if part == count:
        return "everywhere"
    if part < 10:
        return f"at {part} point{'s' * (part > 1)}"
    return f"at {percent(part / count, 3)} of points"


def _verdict(state: FieldState, survey: Survey) -> Fact:
    count = int(survey.known.sum())
    if not count:
        return Fact("Gradient", "not computed yet")
    names, marks = [variable.name for variable in state.variables], survey.marks()
    cut = [name for at, name in enumerate(names) if survey.missing[:, at].any()]
    faults = {
        "not finite": marks["non_finite_gradient"],
        "missing" if cut == names else f"missing for {''.join(cut)}": marks["missing"],
        "disagrees with finite differences": marks["disagree"],
    }
    zeros = {"zero": marks["zero"]}
    for name, letter in zip(names, "xy" if len(names) == 2 else "", strict=False):
        if ((mask := marks[f"zero_for_{letter}"]) & ~marks["zero"]).any():
            zeros[f"zero for {name}"] = mask
    found = [
        f"{words} {_extent(int(mask.sum()), count)}"
        for words, mask in (faults | zeros).items()
        if mask.any()
    ]
    # Between its steps a staircase does agree, but that would read as a clean bill of health.
    staircase = any(survey.is_staircase(at) for at in range(len(names)))
    undefined = marks["non_finite_value"][survey.known]
    if undefined.all():
        found.insert(0, "cannot be checked")
    elif not staircase and not any(mask.any() for mask in faults.values()):
        agrees = "agrees with finite differences" + " where the value is finite" * bool(
            undefined.any()
        )
        unsure = "finite differences are too coarse to judge it: try float64"
        found.insert(0, agrees if survey.is_conclusive else unsure)
    way = "vectorised" if survey.evaluator.is_vectorised else "one call at a time"
    return Fact("Gradient", "; ".join(found), f"{count:,} points, {way}")


def _value_facts(survey: Survey) -> list[Fact]:
    marks = survey.marks()
    if not (undefined := marks["non_finite_value"]).any():
        return []
    kind = "NaN" if np.isnan(survey.values[undefined]).all() else "not finite"
    extent = _extent(int(undefined.sum()), int(survey.known.sum()))
    hidden = (undefined & ~marks["non_finite_gradient"] & ~survey.missing.all(axis=1)).any()
    detail = "A finite gradient there is no sign that all is well." if hidden else ""
    return [Fact("Value", f"{kind} {extent}", detail)]


def _written(point: tuple[float, ...] | list[float]) -> str:
    return vector(point, 3) if len(point) == 2 else number(point[0], 3)


def _cards(state: FieldState, index: int) -> list[Card]:
    survey, paths = state.surveys[index], state.paths(index)
    label = survey.evaluator.function.label
    facts = [_verdict(state, survey)]
    facts += _value_facts(survey)
    if paths and (last := paths[-1]).outcome:
        if last.points:
            route = " → ".join(_written(last.points[at].tolist()) for at in (0, -1))
            values = " → ".join(number(last.values[at], 3) for at in (0, -1))
            facts.append(Fact("Descent", route, f"value {values}, {last.outcome}"))
        else:
            facts.append(Fact("Descent", last.outcome))
    if len(state.variables) == 1:
        plot = Plot(label, curve_figure(survey, state.variables[0], paths), "click")
        return [Card(label, label, "", (plot,), facts=tuple(facts), wide=len(state.surveys) == 1)]
    beside = f"{label}: finite differences"
    first, second = (
        Plot(name, field_figure(survey, state.variables, paths, autograd=name == label), "click")
        for name in (label, beside)
    )
    step = Fact("Step", vector(survey.steps, 2), "central differences, drawn at autograd's scale")
    return [
        Card(label, f"{label}: autograd", "", (first,), facts=tuple(facts)),
        Card(beside, beside, "", (second,), facts=(step,)),
    ]


def _notes(state: FieldState) -> list[str]:
    notes = []
    for survey in state.surveys:
        label = survey.evaluator.function.label
        if survey.evaluator.is_random:
            notes.append(
                f"{label} draws random numbers. Every point gets the same ones, so finite "
                "differences see that one draw, not its expectation; disagreement may be "
                "sampling noise. Descent draws afresh at each step."
            )
        notes += [
            f"{label} changes with {variable.name} only in jumps, so its gradient for "
            f"{variable.name} is zero everywhere, and descent never moves {variable.name}."
            for at, variable in enumerate(state.variables)
            if survey.is_staircase(at)
        ]
        values = survey.values[survey.known]
        unmoved = (
            len(values) > 1 and survey.missing[survey.known].all() and values.min() == values.max()
        )
        if unmoved and state.variables[0].origin is not None:
            notes.append(
                f"{label} never changes. It is given copies of at as arguments: check that it "
                "uses those rather than the originals."
            )
    if state.stopped and (progress := state.progress):
        notes.append(f"Stopped at {percent(progress.done / progress.total, 2)} of the work.")
    return notes
