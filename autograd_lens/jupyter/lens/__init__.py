"""The lens widget. Each module but `widget` and `session` answers one family of requests."""

from autograd_lens.jupyter.lens import calls, exports, graph, stepping, training, values
from autograd_lens.jupyter.lens.live import live_plot
from autograd_lens.jupyter.lens.widget import LensWidget, show

__all__ = [
    "LensWidget",
    "calls",
    "exports",
    "graph",
    "live_plot",
    "show",
    "stepping",
    "training",
    "values",
]
