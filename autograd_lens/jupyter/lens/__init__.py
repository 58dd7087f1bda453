"""The lens widget. Each module but `widget` and `session` answers one family of requests."""

from autograd_lens.jupyter.lens import calls, exports, graph, stepping, values
from autograd_lens.jupyter.lens.widget import LensWidget, show

__all__ = ["LensWidget", "calls", "exports", "graph", "show", "stepping", "values"]
