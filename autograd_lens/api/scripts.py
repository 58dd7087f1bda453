"""Runs a file the way ``python file.py`` does."""

from __future__ import annotations

import builtins
import importlib.util
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from autograd_lens.errors import ArgumentError, NotFoundError


class Script:
    def __init__(self, path: str | os.PathLike[str], args: Sequence[str]) -> None:
        if isinstance(args, str):
            raise ArgumentError(f"args is a list of arguments, such as {args.split()}, not a str.")
        if not isinstance(path, str | os.PathLike) or not isinstance(args, Iterable):
            raise ArgumentError(f"Pass a file's path and a list of arguments, not {(path, args)}.")
        self._argv = [os.fspath(path), *map(str, args)]
        file = Path(path).absolute()
        if (file / "__main__.py").is_file():
            file /= "__main__.py"
        self._file = str(file)
        try:
            source = file.read_bytes()
        except OSError as error:
            raise NotFoundError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        try:
            self._code = compile(source, self._file, "exec", dont_inherit=True)
            lines = importlib.util.decode_source(source).split("\n")
        except (SyntaxError, ValueError) as error:
            place = f", line {line}" if (line := getattr(error, "lineno", None)) else ""
            reason = getattr(error, "msg", error)
            raise ArgumentError(f"{path}{place} is not valid Python: {reason}.") from None
        # With no time stamp, the lines stay as they ran, whatever happens to the file.
        linecache.cache[self._file] = (len(source), None, [f"{x}\n" for x in lines], self._file)

    @contextmanager
    def as_main(self) -> Iterator[dict[str, Any]]:
        module = ModuleType("__main__")
        loader = SourceFileLoader("__main__", self._file)
        vars(module).update(__file__=self._file, __builtins__=builtins, __loader__=loader)
        main, argv, path = sys.modules["__main__"], sys.argv, list(sys.path)
        sys.modules["__main__"], sys.argv = module, list(self._argv)
        sys.path.insert(0, os.path.dirname(os.path.realpath(self._file)))
        try:
            yield vars(module)
        finally:
            sys.modules["__main__"], sys.argv, sys.path[:] = main, argv, path

    def run(self, variables: dict[str, Any]) -> None:
        try:
            exec(self._code, variables)
        except SystemExit as exit:
            if exit.code not in (None, 0):
                raise
