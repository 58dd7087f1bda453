"""Places in the user's code."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class CodeLine:
    """A line of a file or of a notebook cell."""

    file: str
    line: int
    function: str = ""
    code: str = ""
    """The text of the line, stripped."""
    label: str = ""
    """The file as a person calls it: ``train.py``, or ``In [3]`` for a notebook cell."""

    def __str__(self) -> str:
        return f"{self.label or self.file}, line {self.line}"


@dataclass(frozen=True, slots=True)
class Span:
    """Where an expression lies. Lines count from 1, and columns in characters from 0.

    Columns refer to the line with its indentation, as in ``Graph.sources``. The end is exclusive.
    """

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True, slots=True)
class Location(CodeLine):
    """The line that made a call. Two calls on one line have equal locations."""

    expression: str = field(default="", kw_only=True, compare=False)
    """The source of this very call, such as ``probs.log()``, on one line. Empty if unknown."""
    span: Span | None = field(default=None, kw_only=True, compare=False)
    user_line: CodeLine | None = field(default=None, kw_only=True)
    """For a line inside a library, the user's line that led there, such as ``trainer.train()``."""

    def __str__(self) -> str:
        return CodeLine.__str__(self) + (f" (from {self.user_line})" if self.user_line else "")
