"""Source code cut to the width of a box."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache

_LONGEST = 40
_ELLIPSIS = "…"


def shorten_line(line: str) -> str:
    return line if len(line) <= _LONGEST else line[: _LONGEST - 1] + _ELLIPSIS


@lru_cache(maxsize=4096)
def shorten_expression(source: str) -> str:
    """Leaves out operands, innermost first, so that the outermost operation stays readable.

    Cutting off the end would make ``(a * b).sum()`` and ``(a * b).sum().mean()`` look alike.
    """
    text = " ".join(source.split())
    if len(text) <= _LONGEST:
        return text
    # The tree's columns count UTF-8 bytes.
    encoded = text.encode("utf-8", "replace")
    hidden: list[tuple[int, int]] = []
    for _, start, stop in sorted(_operands(encoded), key=lambda o: (-o[0], o[1] - o[2])):
        hidden = [(a, b) for a, b in hidden if not start <= a < stop] + [(start, stop)]
        if len(text := _without(encoded, hidden)) <= _LONGEST:
            return text
    kept = _LONGEST // 2
    return f"{text[:kept]}{_ELLIPSIS}{text[1 - kept :]}"


def _operands(source: bytes) -> Iterator[tuple[int, int, int]]:
    """The depth, start and end of each operand that is worth leaving out."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statement = ast.parse(source).body[0]
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return
    root = statement.value if isinstance(statement, ast.Expr) else statement
    pending: list[tuple[ast.AST, int]] = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        children = [*ast.iter_child_nodes(node)]
        if isinstance(node, ast.Call):
            # The callee's name is the operation itself. Only a computed receiver is an operand.
            receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
            computed = receiver and not isinstance(receiver, ast.Name | ast.Attribute)
            children[:1] = [receiver] if receiver and computed else []
        if not isinstance(node, ast.JoinedStr):
            pending.extend((child, depth + 1) for child in children)
        if depth and isinstance(node, ast.expr | ast.keyword):
            stop = node.end_col_offset or 0
            # A name tells more than anything that is computed from it, so names go last.
            simple = isinstance(node, ast.Name | ast.Attribute | ast.Constant)
            if stop - node.col_offset > 3 and (depth == 1 or not simple):
                yield (0 if simple else depth), node.col_offset, stop


def _without(source: bytes, spans: list[tuple[int, int]]) -> str:
    for start, stop in sorted(spans, reverse=True):
        source = source[:start] + _ELLIPSIS.encode() + source[stop:]
    return source.decode()
