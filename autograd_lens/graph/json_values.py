"""Records as strict JSON values, for saved files, saved pages and the widgets' messages."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

Convert = Callable[[Any], Any]

_UNCHANGED = frozenset({str, int, bool, type(None)})


def to_json(value: Any, converters: Mapping[type, Convert], *, omit_defaults: bool = False) -> Any:
    """Dataclasses become objects, and NaN and the infinities ``{"$float": "nan"}`` and so on.

    An instance of a type in ``converters`` is first replaced by what its function returns.
    """

    def visit(item: Any) -> Any:
        record: Any = type(item)
        if record in _UNCHANGED:
            return item
        if isinstance(item, float):
            return item if math.isfinite(item) else {"$float": str(item)}
        if isinstance(item, list | tuple):
            return [visit(element) for element in item]
        for kind, convert in converters.items():
            if isinstance(item, kind):
                return visit(convert(item))
        if dataclasses.is_dataclass(item):
            return {
                name: visit(field)
                for name, default in field_defaults(record).items()
                for field in [getattr(item, name)]
                if not omit_defaults or field != default
            }
        if isinstance(item, Mapping):
            return {str(key): visit(element) for key, element in item.items()}
        if isinstance(item, str | int):
            return item
        raise TypeError(f"A {type(item).__name__} cannot be sent to a view or saved.")

    return visit(value)


@cache
def field_defaults(record: Any) -> dict[str, object]:
    """Each field of a dataclass, with its default or ``dataclasses.MISSING``."""
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(record)
    }
