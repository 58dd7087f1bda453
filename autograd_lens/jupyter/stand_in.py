"""The static picture and text that a saved notebook shows in place of a widget."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from autograd_lens.graph.findings import Finding


@dataclass(frozen=True)
class StandIn:
    title: str
    """One line. It is also the picture's alternative text."""
    picture: bytes = b""
    """A PNG file."""
    lines: Sequence[str] = ()

    def plain_text(self) -> str:
        return "\n".join([self.title, *self.lines])

    def html(self) -> str:
        source = base64.b64encode(self.picture).decode()
        image = f'<img alt="{escape(self.title)}" src="data:image/png;base64,{source}">'
        lines = "".join(f"<p>{escape(line)}</p>" for line in self.lines)
        return f"<div><b>{escape(self.title)}</b>{lines}{image if self.picture else ''}</div>"


def graph_stand_in(title: str, dot: str, findings: Sequence[Finding]) -> StandIn:
    return StandIn(title, lines=[finding.message for finding in findings])
