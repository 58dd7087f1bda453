"""A progress bar for work that is done while a cell runs."""

from __future__ import annotations

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from autograd_lens.plots.page import Progress

HINT = "Interrupt the kernel to stop and see what is done so far."


class ProgressBar:
    """Plain HTML rather than a widget, so that nothing dead stays in a saved notebook."""

    def __init__(self) -> None:
        self._handle: DisplayHandle | None = None

    def show(self, progress: Progress | None) -> None:
        if progress is None or not hasattr(get_ipython(), "kernel"):
            return
        text = f"{progress.done:,} of {progress.total:,} points. {HINT}"
        bar = f'<progress value="{progress.done}" max="{progress.total}"></progress>'
        data = {"text/html": f"{bar} {text}", "text/plain": text}
        if self._handle:
            self._handle.update(data, raw=True)
        else:
            self._handle = DisplayHandle()
            self._handle.display(data, raw=True)

    def remove(self) -> None:
        if self._handle:
            self._handle.update({"text/plain": ""}, raw=True)
