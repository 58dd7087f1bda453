"""Places in source code: whose they are, what they assign to, and how to show them."""

from __future__ import annotations

import dis
import linecache
import os
import re
import site
import sysconfig
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType

import torch

from autograd_lens.graph.records import Location, Span

PACKAGE_FOLDER = f"{Path(os.path.abspath(__file__)).parents[2]}{os.sep}"
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LIBRARY_FOLDERS = (
    PACKAGE_FOLDER,
    TORCH_FOLDER,
    "<frozen ",
    *(
        folder + os.sep
        for folder in (
            *(sysconfig.get_path(key) for key in ("stdlib", "purelib", "platlib", "scripts")),
            *site.getsitepackages(),
            site.getusersitepackages(),
        )
    ),
)
_STORES = frozenset({"STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"})
_BREAK_AT_BRACKET = re.compile(r"(?<=[(\[{])\n|,?\n(?=[)\]}.])")
_labeller: Callable[[str], str | None] | None = None


def label_files(callback: Callable[[str], str | None] | None) -> None:
    """Let a front end give files better names, such as ``In [3]`` for a notebook cell."""
    global _labeller
    _labeller = callback


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or f"{os.sep}site-packages{os.sep}" in file


def locate(file: str, line: int, function: str = "") -> Location:
    label = (_labeller(file) if _labeller else None) or os.path.basename(file)
    function = "" if function == "<module>" else function
    return Location(file, line, function, linecache.getline(file, line).strip(), label)


class Site:
    """One instruction of one code object, and what becomes of its result."""

    __slots__ = ("_location", "code", "line", "offset", "relay", "returns", "targets")

    def __init__(self, code: CodeType, offset: int, line: int) -> None:
        self.code = code
        self.offset = offset
        self.line = line
        self.targets, self.returns = _destinations(code).get(offset, ((), False))
        self.relay: Callable[..., object] | None = None
        self._location: Location | None = None

    @classmethod
    def of(cls, frame: FrameType) -> Site:
        return cls(frame.f_code, frame.f_lasti, frame.f_lineno or frame.f_code.co_firstlineno)

    @property
    def span(self) -> tuple[int | None, ...]:
        """The lines and columns of the expression, which tell two calls on one line apart."""
        return _positions(self.code)[max(self.offset, 0) // 2]

    @property
    def location(self) -> Location:
        if self._location is None:
            self._location = locate(self.code.co_filename, self.line, self.code.co_name)
            if self.offset >= 0:
                self._location = _with_expression(self._location, self.span)
        return self._location


def _with_expression(location: Location, position: tuple[int | None, ...]) -> Location:
    first, last, start, end = position
    if first is None or last is None or start is None or end is None:
        return location
    # Code objects count columns in bytes of UTF-8.
    lines = [each.encode() for each in linecache.getlines(location.file)[first - 1 : last]]
    if len(lines) != last - first + 1:
        return location
    lines[-1] = lines[-1][:end]
    column, end_column = (len(x.decode(errors="ignore")) for x in (lines[0][:start], lines[-1]))
    lines[0] = lines[0][start:]
    text = "\n".join(each.decode(errors="ignore").strip() for each in lines)
    text = _BREAK_AT_BRACKET.sub("", text).replace("\n", " ")
    return replace(location, expression=text, span=Span(first, column, last, end_column))


@lru_cache(maxsize=64)
def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())


@lru_cache(maxsize=512)
def _destinations(code: CodeType) -> dict[int, tuple[tuple[str, ...], bool]]:
    """By offset: the variables that an instruction's result is stored in, or that it's returned."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found: dict[int, tuple[tuple[str, ...], bool]] = {}
    for index, after in enumerate(instructions[1:], 1):
        if after.opname == "RETURN_VALUE":
            destination: tuple[tuple[str, ...], bool] = ((), True)
        elif after.opname == "UNPACK_SEQUENCE":
            destination = (_stored_names(instructions[index + 1 :], after.argval), False)
        elif after.opname.startswith("STORE_"):
            destination = (_stored_names([after], 1), False)
        else:
            continue
        # A running frame may point into an instruction's inline cache, or at Python 3.11's
        # PRECALL, which makes the call itself once it is specialised.
        first = index - 2 if instructions[index - 2].opname == "PRECALL" else index - 1
        for offset in range(instructions[first].offset, after.offset, 2):
            found[offset] = destination
    return found


def _stored_names(instructions: list[dis.Instruction], count: int) -> tuple[str, ...]:
    names: list[str] = []
    for instruction in instructions[:count]:
        if instruction.opname in _STORES:
            names.append(instruction.argval)
        elif instruction.opname == "STORE_FAST_STORE_FAST":
            names.extend(instruction.argval)
        elif instruction.opname == "STORE_FAST_LOAD_FAST":
            names.append(instruction.argval[0])
        else:
            break
    return tuple(names[:count]) if len(names) >= count else ()
