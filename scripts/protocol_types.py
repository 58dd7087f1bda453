"""Write the TypeScript types of the widgets' messages from their Python definitions.

    python scripts/protocol_types.py [MODULE ...]

For each module of `autograd_lens.jupyter` this writes `labextension/src/generated/<module>.ts`,
with the module's requests, its TypedDicts, and every record type that those mention.
"""

from __future__ import annotations

import collections.abc
import dataclasses
import importlib
import inspect
import json
import pkgutil
import shutil
import sys
import types
import typing
from pathlib import Path
from typing import Any

import numpy as np

from autograd_lens import jupyter
from autograd_lens.jupyter.protocol import HANDLERS

GENERATED = Path(__file__).resolve().parent.parent / "labextension" / "src" / "generated"

SCALARS: dict[Any, str] = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    None: "null",
    type(None): "null",
    bytes: "Uint8Array<ArrayBuffer>",
    Any: "unknown",
    object: "unknown",
    np.ndarray: 'import("../shared/protocol").NdArray',
}


class Translator:
    """Translates annotations, and collects an interface for each record type that it meets."""

    def __init__(self) -> None:
        self.interfaces: dict[type, str] = {}

    def translate(self, hint: Any) -> str:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if (origin or hint) in SCALARS:
            return SCALARS[origin or hint]
        if origin is typing.Literal:
            return " | ".join(json.dumps(value) for value in arguments)
        if origin in (typing.Union, types.UnionType):
            return " | ".join(dict.fromkeys(map(self.translate, arguments)))
        if origin is tuple and arguments[-1] is not ...:
            return f"[{', '.join(map(self.translate, arguments))}]"
        if origin in (list, tuple, collections.abc.Sequence):
            return f"Array<{self.translate(arguments[0])}>"
        if origin in (dict, collections.abc.Mapping):
            return f"Record<string, {self.translate(arguments[1])}>"
        if typing.is_typeddict(hint) or dataclasses.is_dataclass(hint):
            return self.record(hint)
        raise TypeError(f"{hint!r} has no TypeScript form.")

    def record(self, record: Any) -> str:
        if record not in self.interfaces:
            self.interfaces[record] = ""  # A record may mention itself.
            marked = typing.get_type_hints(record, include_extras=True)
            optional = {
                name
                for name, hint in marked.items()
                if typing.get_origin(hint) is typing.NotRequired
                or name in getattr(record, "__optional_keys__", ())
            }
            fields = self.fields(typing.get_type_hints(record), optional)
            self.interfaces[record] = f"export interface {record.__name__} {fields}"
        return str(record.__name__)

    def fields(self, hints: dict[str, Any], optional: set[str]) -> str:
        lines = [
            f"{name}{'?' if name in optional else ''}: {self.translate(hint)};"
            for name, hint in hints.items()
        ]
        return f"{{ {' '.join(lines)} }}" if lines else "Record<string, never>"

    def request(self, name: str, handler: Any) -> str:
        _widget, *parameters = inspect.signature(handler).parameters.values()
        # The widget's own annotation is left alone: it is often imported for type checks only.
        annotations = {p.name: p.annotation for p in parameters}
        annotations["return"] = handler.__annotations__["return"]
        holder = types.SimpleNamespace(__annotations__=annotations)
        hints = typing.get_type_hints(holder, inspect.unwrap(handler).__globals__)
        result = self.translate(hints.pop("return"))
        optional = {p.name for p in parameters if p.default is not p.empty}
        return f'    "{name}": {{ params: {self.fields(hints, optional)}; result: {result} }};'


def module_types(module: types.ModuleType) -> str:
    translator = Translator()
    for value in vars(module).values():
        if typing.is_typeddict(value) and value.__module__ == module.__name__:
            translator.record(value)
    requests = [
        translator.request(name, handler)
        for name, handler in HANDLERS.items()
        if handler.__module__ == module.__name__
    ]
    parts = list(translator.interfaces.values())
    if requests:
        parts += ['declare module "../shared/protocol" {\n  interface Requests {', *requests]
        parts += ["  }\n}\nexport {};"]
    return "\n".join(parts)


def main(names: list[str]) -> None:
    prefix = f"{jupyter.__name__}."
    if not names:
        shutil.rmtree(GENERATED, ignore_errors=True)
        found = pkgutil.walk_packages(jupyter.__path__, prefix)
        names = [module.name.removeprefix(prefix) for module in found]
    GENERATED.mkdir(exist_ok=True)
    for name in names:
        if text := module_types(importlib.import_module(prefix + name)):
            header = f"// Generated from {prefix}{name} by scripts/protocol_types.py.\n"
            (GENERATED / f"{name}.ts").write_text(f"{header}{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
