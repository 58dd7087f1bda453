"""How the public classes reach the widgets, which are a layer above it and load on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol


class FrontEnd(Protocol):
    def show(self, trace: Any, *, quiz: bool) -> Any: ...

    def show_comparison(self, comparison: Any) -> Any: ...

    def live_plot(self) -> Any: ...


_loaders: list[Callable[[], FrontEnd]] = []


def register_front_end(load: Callable[[], FrontEnd]) -> None:
    _loaders.append(load)


def front_end() -> FrontEnd:
    return _loaders[-1]()
