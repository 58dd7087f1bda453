"""Follows the Python call stack, so that each operation knows its line, function and module."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from torch import nn

from autograd_lens.capture.forward.sources import TORCH_FOLDER, Site, is_library_file
from autograd_lens.capture.forward.tracebacks import RELAY_NAME

_MODULE_CALL = nn.Module._call_impl.__code__
_OPTIMIZER_FOLDER = TORCH_FOLDER + "optim" + os.sep


class Call:
    """One call of a user's function or of a module."""

    __slots__ = ("code", "module", "parent", "site")

    def __init__(
        self, parent: Call | None, site: Site | None, code: CodeType, module: nn.Module | None
    ) -> None:
        self.parent = parent
        self.site = site
        self.code = code
        self.module = module


class Context:
    """What is known about one running frame."""

    __slots__ = ("call", "frame", "in_optimizer", "is_user", "module", "targets", "user_site")

    def __init__(self, frame: FrameType | None, is_user: bool) -> None:
        self.frame = frame
        self.is_user = is_user
        self.call: Call | None = None
        self.module: nn.Module | None = None
        self.in_optimizer = False
        self.user_site: Site | None = None
        """The user's line that is waiting for this frame."""
        self.targets: tuple[str, ...] = ()
        """The user's variables that this frame's result will be stored in."""


class Stack:
    """The frames of the running code. Only frames that are new since the last look cost time."""

    def __init__(
        self, opener: FrameType | None, on_return: Callable[[dict[str, Any]], None]
    ) -> None:
        self.modules: dict[int, nn.Module] = {}
        self._on_return = on_return
        self._sites: dict[tuple[int, int], Site] = {}
        self._is_user: dict[str, bool] = {}
        self._chain = [Context(None, False)]
        self._depths: dict[FrameType | None, int] = {None: 0}
        if opener is not None:
            self._is_user[opener.f_code.co_filename] = True
            self._push(Context(opener, True))

    def site(self, frame: FrameType) -> Site:
        key = (id(frame.f_code), frame.f_lasti)
        site = self._sites.get(key)
        if site is None:
            site = self._sites[key] = Site.of(frame)
        return site

    def context(self, frame: FrameType) -> Context:
        chain = self._chain
        if chain[-1].frame is frame:
            return chain[-1]
        new: list[FrameType] = []
        known: FrameType | None = frame
        while known not in self._depths:
            assert known is not None
            new.append(known)
            known = known.f_back
        self._unwind(self._depths[known])
        for each in reversed(new):
            self._push(self._enter(each, chain[-1]))
        return chain[-1]

    def user_site(self, frame: FrameType) -> Site | None:
        context = self.context(frame)
        return self.site(frame) if context.is_user else context.user_site

    def close(self) -> None:
        self._unwind(0)

    def _push(self, context: Context) -> None:
        self._depths[context.frame] = len(self._chain)
        self._chain.append(context)

    def _unwind(self, depth: int) -> None:
        while len(self._chain) > depth + 1:
            context = self._chain.pop()
            del self._depths[context.frame]
            frame, context.frame = context.frame, None
            if frame and context.is_user and frame.f_code.co_name != "<module>":
                self._on_return(frame.f_locals)

    def _enter(self, frame: FrameType, outer: Context) -> Context:
        code = frame.f_code
        file = code.co_filename
        if file not in self._is_user:
            self._is_user[file] = not is_library_file(file)
        context = Context(frame, self._is_user[file] and code.co_name != RELAY_NAME)
        context.call, context.module, context.user_site = outer.call, outer.module, outer.user_site
        if outer.frame is not None:
            site = self.site(outer.frame)
            if site.returns:
                context.targets = outer.targets
            if outer.is_user:
                context.user_site = site
                context.targets = context.targets or site.targets
        if code is _MODULE_CALL:
            context.module = module = frame.f_locals["self"]
            self.modules[id(module)] = module
            context.call = Call(outer.call, context.user_site, code, module)
        elif context.is_user and code.co_name != "<module>" and not _is_forward(code, outer):
            context.call = Call(outer.call, context.user_site, code, None)
        # A module's call inside an optimizer's step belongs to its closure.
        if not context.is_user and code is not _MODULE_CALL:
            context.in_optimizer = file.startswith(_OPTIMIZER_FOLDER) or (
                outer.in_optimizer and not _is_closure(code, outer.frame)
            )
        return context


def _is_forward(code: CodeType, outer: Context) -> bool:
    """A module's ``forward`` belongs to the module's own call."""
    return code.co_name == "forward" and not outer.is_user and outer.module is not None


def _is_closure(code: CodeType, frame: FrameType | None) -> bool:
    """Whether a step calls its closure, which in a training library is not the user's code."""
    if frame is None or "closure" not in frame.f_code.co_varnames:
        return False
    closure = frame.f_locals.get("closure")
    while isinstance(closure, partial):
        closure = closure.func
    function = closure if isinstance(closure, FunctionType | MethodType) else type(closure).__call__
    return getattr(function, "__code__", None) is code
