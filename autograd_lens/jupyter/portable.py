"""A widget that works alike on ipywidgets 7 and 8, in Jupyter and in marimo."""

from __future__ import annotations

from typing import Any

import anywidget

from autograd_lens.jupyter import cells

_ANY_ANYWIDGET = ">=0.9"


class PortableWidget(anywidget.AnyWidget):
    # ipywidgets 7 defines it, and would then ignore `_repr_mimebundle_`.
    _ipython_display_: Any = None

    def __init__(self, **traits: Any) -> None:
        # By default a widget demands the kernel's own version of anywidget from the server.
        # Other hosts download that very version, so there the demand is right.
        if cells.in_jupyterlab():
            traits |= dict.fromkeys(
                ("_model_module_version", "_view_module_version"), _ANY_ANYWIDGET
            )
        super().__init__(**traits)

    @property
    def is_open(self) -> bool:
        """marimo closes a widget's channel when its cell runs again, and does not tell it."""
        return self.comm is not None and not getattr(self.comm, "_closed", False)

    def close(self) -> None:
        # ipywidgets would keep the layout, a widget of its own, until the kernel ends.
        if self.comm is not None:
            self.layout.close()
        super().close()
