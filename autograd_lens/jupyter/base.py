"""What all our widgets share: bundles, requests, and a picture for when the kernel is gone."""

from __future__ import annotations

import contextvars
import os
import uuid
from typing import Any, ClassVar
from weakref import WeakSet

import traitlets

from autograd_lens.errors import ArgumentError
from autograd_lens.jupyter import assets, cells
from autograd_lens.jupyter.main_shell import between_cells
from autograd_lens.jupyter.portable import PortableWidget
from autograd_lens.jupyter.protocol import answer, encode, request
from autograd_lens.jupyter.stand_in import StandIn
from autograd_lens.render.bundles import read_bundle

VIEW_MIME_TYPE = "application/vnd.autograd-lens.view+json"

_widgets: WeakSet[ViewWidget] = WeakSet()


def payload() -> Any:
    """A trait that holds anything a reply may hold. Views read it with `context.get`."""
    return traitlets.Any().tag(sync=True, to_json=_to_json)


def _to_json(value: object, _widget: object) -> dict[str, Any]:
    encoded, buffers = encode(value)
    return {"$encoded": encoded, "buffers": buffers}


class ViewWidget(PortableWidget):
    """A widget whose view is the `render` function of `labextension/src/<bundle>/index.ts`."""

    bundle: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]] = ()
    """The other bundles that the view may load, such as ``plotly``."""

    _bundle = traitlets.Unicode().tag(sync=True)
    _assets = traitlets.Dict().tag(sync=True)
    _rerun_advice = traitlets.Unicode().tag(sync=True)
    _own_id = traitlets.Unicode().tag(sync=True)
    """`model_id`, which anywidget hides from the view. See ``shared/late-model.ts``."""

    def __init__(self, **traits: Any) -> None:
        self._unwatched = cells.runs_unwatched()
        # marimo lets a request make another widget only in the context of a cell.
        self._cell_context = contextvars.copy_context() if cells.in_marimo() else None
        self._esm = read_bundle("loader")
        bundles = () if self._unwatched else (self.bundle, *self.libraries)
        model_id = uuid.uuid4().hex
        super().__init__(
            model_id=model_id,
            _own_id=model_id,
            _bundle=self.bundle,
            _assets={name: assets.asset_reference(name) for name in bundles},
            _rerun_advice=cells.rerun_advice(),
            **traits,
        )
        self.on_msg(self._answer)
        # ipywidgets would keep those that marimo has abandoned, and so their traces.
        for widget in list(_widgets):
            if widget.comm is not None and not widget.is_open:
                widget.close()
        _widgets.add(self)

    def open(self) -> None:
        if not self._unwatched:
            super().open()

    def stand_in(self) -> StandIn:
        """What a saved notebook shows in place of the widget."""
        raise NotImplementedError

    def _answer(self, _widget: object, message: object, _buffers: object) -> None:
        if not isinstance(message, dict) or "request" not in message:
            return
        if self._cell_context is None:
            between_cells(lambda: self.send(*answer(self, message)))
        else:
            self.send(*self._cell_context.run(answer, self, message))

    @request("view.bundle")
    def _send_bundle(self, name: str, lost: str) -> bytes:
        if not isinstance(name, str) or name not in self._assets:
            raise ArgumentError(f"This widget has no bundle {name!r}.")
        return assets.resend(name, lost)

    @request("view.real_paths")
    def _real_paths(self, paths: list[str]) -> list[str]:
        return [os.path.realpath(os.path.expanduser(path)) for path in paths]

    def _repr_mimebundle_(self, **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if cells.in_marimo():  # It keeps no stand-in.
            return super()._repr_mimebundle_() or ({}, {})
        stand_in = self.stand_in()
        static = {"text/plain": stand_in.plain_text(), "text/html": stand_in.html()}
        if self.comm is None or (live := super()._repr_mimebundle_()) is None:
            return static, {}
        data, metadata = live
        view = {"version": 1, "rerun_advice": self._rerun_advice}
        return data | static | {VIEW_MIME_TYPE: view}, metadata
