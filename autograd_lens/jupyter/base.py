"""What all our widgets share: bundles, requests, and a picture for when the kernel is gone."""

from __future__ import annotations

import os
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from autograd_lens.jupyter.assets import asset_reference
from autograd_lens.jupyter.protocol import answer, encode
from autograd_lens.jupyter.stand_in import StandIn
from autograd_lens.render.bundles import read_bundle

VIEW_MIME_TYPE = "application/vnd.autograd-lens.view+json"


def payload() -> Any:
    """A trait that holds anything a reply may hold. Views read it with `context.get`."""
    return traitlets.Any().tag(sync=True, to_json=_to_json)


def _to_json(value: object, _widget: object) -> dict[str, Any]:
    encoded, buffers = encode(value)
    return {"$encoded": encoded, "buffers": buffers}


class ViewWidget(anywidget.AnyWidget):
    """A widget whose view is the `render` function of `labextension/src/<bundle>/index.ts`."""

    bundle: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]] = ()
    """The other bundles that the view may load, such as ``plotly``."""

    _bundle = traitlets.Unicode().tag(sync=True)
    _assets = traitlets.Dict().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        self._unwatched = _runs_unwatched()
        self._esm = read_bundle("loader")
        bundles = () if self._unwatched else (self.bundle, *self.libraries)
        assets = {name: asset_reference(name) for name in bundles}
        super().__init__(_bundle=self.bundle, _assets=assets, **traits)
        self.on_msg(self._answer)

    def open(self) -> None:
        if not self._unwatched:
            super().open()

    def close(self) -> None:
        # ipywidgets would keep the layout, a widget of its own, until the kernel ends.
        if self.comm is not None:
            self.layout.close()
        super().close()

    def stand_in(self) -> StandIn:
        """What a saved notebook shows in place of the widget."""
        raise NotImplementedError

    def _answer(self, _widget: object, message: object, _buffers: object) -> None:
        if isinstance(message, dict) and "request" in message:
            self.send(*answer(self, message))

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        stand_in = self.stand_in()
        static = {"text/plain": stand_in.plain_text(), "text/html": stand_in.html()}
        if self.comm is None or (live := super()._repr_mimebundle_()) is None:
            return static, {}
        data, metadata = live
        return data | static | {VIEW_MIME_TYPE: {"version": 1}}, metadata


def _runs_unwatched() -> bool:
    """True under nbconvert, papermill and other runners with no page.

    They would store every bundle in the notebook, and export a widget that has no kernel instead
    of its stand-in. Front ends allow input, or name the cell; Voilà does neither.
    """
    shell: Any = get_ipython()
    message = (shell.get_parent() or {}) if hasattr(shell, "kernel") else {}
    return (
        message.get("content", {}).get("allow_stdin") is False
        and "cellId" not in message.get("metadata", {})
        and "VOILA_KERNEL_ID" not in os.environ
    )
