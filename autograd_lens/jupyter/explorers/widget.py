"""The widget that shows any explorer's page and passes the user's actions back to its model."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, TypedDict

from autograd_lens.errors import ArgumentError
from autograd_lens.jupyter.base import ViewWidget, payload
from autograd_lens.jupyter.explorers.progress import ProgressBar
from autograd_lens.jupyter.protocol import request
from autograd_lens.jupyter.stand_in import StandIn
from autograd_lens.plots.arguments import SettingError, real
from autograd_lens.plots.page import Model, Page

if TYPE_CHECKING:
    import plotly.graph_objects as go

FIRST_SLICE_SECONDS = 0.1
SLICE_SECONDS = 0.4


class Traits(TypedDict):
    """What the view reads from the widget."""

    _page: Page


class Explorer(ViewWidget):
    """Interactive plots, with their figures and numbers for use in Python."""

    bundle = "explorers"
    libraries = ("plotly",)
    _page = payload()

    def __init__(self, model: Model) -> None:
        self._model = model
        self._finish()
        super().__init__(_page=model.page().for_view())

    @property
    def settings(self) -> dict[str, Any]:
        """The current value of everything that ``update`` can change."""
        return self._model.settings()

    @property
    def numbers(self) -> dict[str, Any]:
        """What the plots are drawn from, at full size. Each access returns fresh copies."""
        return self._model.numbers()

    @property
    def figures(self) -> dict[str, go.Figure]:
        """The plots by name, as plain plotly figures that are yours to change."""
        import plotly.graph_objects as go

        figures = self._model.page().figures
        return {
            name: go.Figure(each).update_layout(template="none") for name, each in figures.items()
        }

    def update(self, **settings: Any) -> None:
        """Change settings, as the controls do. If one is refused, none changes."""
        self._model.update(**settings)
        try:
            self._finish()
        finally:
            self._publish()

    def _finish(self) -> None:
        """Do the model's pending work now. An interrupt keeps what is done so far."""
        started, bar = time.monotonic(), None
        try:
            while not self._model.advance(FIRST_SLICE_SECONDS):
                if time.monotonic() - started > SLICE_SECONDS:
                    bar = bar or ProgressBar()
                    bar.show(self._model.progress())
        except KeyboardInterrupt:
            self._model.change("stop", None)
        finally:
            if bar:
                bar.remove()

    def _publish(self) -> None:
        self._page = self._model.page().for_view()

    def _work(self, seconds: float) -> None:
        """Do a slice of the pending work. The view asks for the next, so Stop gets its turn."""
        try:
            progress = self._model.progress()
            if progress is None or progress.running:
                self._model.advance(seconds)
        finally:
            self._publish()

    @request("explorer.change")
    def _change(self, control: str, value: Any = None) -> None:
        if not isinstance(control, str):
            raise ArgumentError(f"{control!r} is not the name of a control.")
        try:
            self._model.change(control, value)
        except SettingError as error:
            label = self._page.label_of(control)
            raise ArgumentError(f"{label} {error.problem_of_control}") from None
        self._work(FIRST_SLICE_SECONDS)

    @request("explorer.point")
    def _point(self, plot: str, x: float, y: float, dragging: bool) -> None:
        self._model.point(plot, real("x", x), real("y", y), dragging)
        self._work(FIRST_SLICE_SECONDS)

    @request("explorer.advance")
    def _advance(self) -> None:
        self._work(SLICE_SECONDS)

    def stand_in(self) -> StandIn:
        from autograd_lens.plots.picture import picture

        page = self._model.page()
        return StandIn(f"{page.title}: {page.subtitle}", picture(page), page.lines())

    def __repr__(self) -> str:
        page = self._page
        return "\n".join([f"{page.title}: {page.subtitle}", *page.lines()])
