"""A watch's cheap record of calls, which becomes Ops only if its step is kept.

Only calls that write nothing go on the tape, and it is read before any other call runs. So its
tensors are then still as they were.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from autograd_lens.capture.forward.flow import Switch
from autograd_lens.capture.forward.frames import Context
from autograd_lens.capture.forward.functions import Traits
from autograd_lens.capture.forward.sources import Site
from autograd_lens.capture.keeping import MIB

MOST_BYTES = 256 * MIB
"""Of results that a watch holds on to unmeasured. Autograd saves many of them anyway."""
MOST_CALLS = 8192


class Entry(NamedTuple):
    traits: Traits
    func: Any
    site: Site
    context: Context
    switch: Switch | None
    autocast: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    error: BaseException | None
    first_sequence: int
    last_sequence: int
    step: int


class Tape:
    __slots__ = ("bytes", "entries")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.bytes = 0

    def take(self, count: int | None = None) -> list[Entry]:
        """Remove the first ``count`` entries, or all."""
        taken, self.entries = self.entries[:count], [] if count is None else self.entries[count:]
        if not self.entries:
            self.bytes = 0
        return taken

    def drop_spent(self, count: int, spent: set[int]) -> None:
        """Of the first ``count`` entries, keep those whose nodes some later pass may still use."""
        self.entries[:count] = [
            each
            for each in self.entries[:count]
            if each.last_sequence > each.first_sequence
            and each.last_sequence - 1 not in spent
            and each.first_sequence not in spent
        ]
        if not self.entries:
            self.bytes = 0
