"""The request behind the export menu."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from autograd_lens.api import saving
from autograd_lens.jupyter.protocol import request

if TYPE_CHECKING:
    from autograd_lens.jupyter.lens.widget import LensWidget


@request("lens.export")
def export(
    lens: LensWidget, view: str, format: Literal["html", "json", "svg", "png", "dot"], values: bool
) -> bytes:
    on_screen = lens.session(view).folding.view()
    return saving.export_bytes(lens.trace, format, values=values, view=on_screen)
