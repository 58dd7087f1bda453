"""The plot that grows while a watched cell runs."""

from __future__ import annotations

import math
import time
from typing import Any, ClassVar

import traitlets
from IPython.display import display

from autograd_lens.graph.numbers import counted, format_number
from autograd_lens.graph.steps import HistoryRow
from autograd_lens.jupyter import cells
from autograd_lens.jupyter.base import ViewWidget, payload
from autograd_lens.jupyter.stand_in import StandIn
from autograd_lens.render.training import MOST_POINTS, TrainingView, thinned

_SECONDS_BETWEEN_DRAWINGS = 0.5


class LivePlotWidget(ViewWidget):
    bundle = "lens"

    _training = payload()
    _status = traitlets.Unicode("Watching. No step has ended yet.").tag(sync=True)
    _faulty = traitlets.Bool(False).tag(sync=True)

    def stand_in(self) -> StandIn:
        return StandIn(self._status)


class LivePlot:
    """Takes each step as it ends, and redraws at most twice a second. Its memory is bounded."""

    latest: ClassVar[LivePlot | None] = None

    def __init__(self) -> None:
        self.widget = LivePlotWidget(_training=TrainingView(0, []))
        self._history: list[HistoryRow] = []
        self._first_fault: HistoryRow | None = None
        self._drawn_at = -math.inf
        self._has_ended = False
        self._execution = cells.execution_id()
        data, metadata = self.widget._repr_mimebundle_()
        self._output: Any = display(data, metadata=metadata, raw=True, display_id=True)
        cells.release_on_rerun(self.widget.close)
        LivePlot.latest = self

    def on_step(self, row: HistoryRow) -> None:
        self._history.append(row)
        if len(self._history) > 4 * MOST_POINTS:
            self._history = thinned(self._history)
        is_news = bool(row.fault) and self._first_fault is None
        if is_news:
            self._first_fault = row
        if is_news or time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS:
            self._draw()

    def close(self) -> None:
        """Draw the last steps, and leave their summary for the saved notebook."""
        self._has_ended = True
        self._draw()
        data, metadata = self.widget._repr_mimebundle_()
        self._output.update(data, metadata=metadata, raw=True)

    @classmethod
    def make_way(cls) -> None:
        """Remove the running cell's finished plot: the lens that follows has the same one."""
        plot = cls.latest
        if plot and plot._execution == cells.execution_id() and plot._has_ended:
            plot._output.update({"text/plain": ""}, raw=True)
            plot.widget.close()
            cls.latest = None

    def _draw(self) -> None:
        count = self._history[-1].step + 1 if self._history else 0
        status = f"Watched {counted(count, 'step')}{'' if self._has_ended else ' so far'}."
        if count and (loss := self._history[-1].loss) is not None:
            status += f" The last loss is {format_number(loss)}."
        if fault := self._first_fault:
            status += f" Step {fault.step:,} went wrong first: {fault.fault}."
        with self.widget.hold_sync():
            self.widget._status, self.widget._faulty = status, fault is not None
            self.widget._training = TrainingView(count, thinned(self._history))
        self._drawn_at = time.monotonic()


def live_plot() -> LivePlot | None:
    """Show a plot under the running cell. None outside a notebook."""
    return LivePlot() if cells.in_notebook() else None
