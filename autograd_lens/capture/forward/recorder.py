"""The torch function mode that sees each call, lets it run unchanged, and records it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import DisableTorchFunction
from torch.compiler import is_compiling
from torch.overrides import handle_torch_function

from autograd_lens.capture import blind_spots, patches
from autograd_lens.capture.backward.calls import BackwardCall
from autograd_lens.capture.forward.flow import SEQUENCES, Op, version_of
from autograd_lens.capture.forward.frames import Context, Stack
from autograd_lens.capture.forward.functions import HIDES_WRITES, UNSCALE, Role, Traits, traits_of
from autograd_lens.capture.forward.names import has_nameless_argument, name_locals
from autograd_lens.capture.forward.operations import (
    escaped_form,
    note_update,
    read_inputs,
    read_outputs,
    tensors_in,
)
from autograd_lens.capture.forward.sources import Site
from autograd_lens.capture.forward.switches import Switches
from autograd_lens.capture.forward.tracebacks import make_relay
from autograd_lens.capture.forward.transforms import is_functionalizing, is_transforming
from autograd_lens.capture.interrupts import Uninterrupted
from autograd_lens.capture.keeping import dispatch_hidden
from autograd_lens.capture.older_torch import LensMode
from autograd_lens.capture.recording import GradRead, Recording
from autograd_lens.capture.wrappers import in_transform

OPERATION_LIMIT = 1_000_000
_HANDLE_TORCH_FUNCTION = handle_torch_function.__code__
# Looking up an enum's member costs as much as a function call, and every operation needs several.
_COMPUTE, _METADATA, _BACKWARD = Role.COMPUTE, Role.METADATA, Role.BACKWARD
_GRAD_MODE, _GRAD_WRITE = Role.GRAD_MODE, Role.GRAD_WRITE


class Recorder(LensMode):
    def __init__(self, recording: Recording, opener: FrameType | None) -> None:
        super().__init__()
        self.busy = False
        """True inside a recorded call, whose own inner calls belong to it."""
        self.recording = self._recording = recording
        self._table = recording.values
        self._stack = Stack(opener, partial(name_locals, self._table))
        self._switches = Switches(self._stack)
        self._traits: dict[Any, Traits] = {}
        self._function: Op | None = None
        self._thread = threading.get_ident()
        self._stopped = False

    @Uninterrupted()
    def start(self) -> None:
        patches.install(self)
        self.__enter__()

    @Uninterrupted()
    def stop(self) -> None:
        self._stopped = True
        try:
            patches.take_off_for_good(self)
        finally:
            patches.uninstall(self)
        self._recording.called_modules = dict(self._stack.modules)
        self._stack.close()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return func(*args, **kwargs)
        try:
            traits = self._traits.get(func)
            if traits is None:
                traits = self._traits[func] = traits_of(func)
                self._recording.unscales |= traits.name == UNSCALE
                self._recording.has_uncounted_writes |= traits.name in HIDES_WRITES
            frame = sys._getframe(1)
            if frame.f_code is _HANDLE_TORCH_FUNCTION and frame.f_back and frame.f_back.f_back:
                frame = frame.f_back.f_back
            site = self._stack.site(frame)
            relay = site.relay
            if relay is None:
                relay = site.relay = make_relay(site, frame.f_globals)
        except Exception as failure:
            self._fail(failure)
            traits = relay = None
        if relay is None or traits is None:
            return func(*args, **kwargs)
        role = traits.role
        if role is _METADATA or self.busy or not self._is_watching():
            return relay(func, args, kwargs)
        if role is _GRAD_MODE:
            self._guarded(self._switches.grad_mode, frame, *args)
            return func(*args, **kwargs)
        if role is _GRAD_WRITE:
            self._guarded(self._recording.note_assigned, *args)
            return relay(func, args, kwargs)
        return self._record(frame, site, traits, func, func, relay, args, kwargs)

    def hidden_call(
        self,
        frame: FrameType,
        name: str,
        func: Any,
        run: Callable[..., Any],
        args: Any,
        kwargs: Any,
    ) -> Any:
        site = self._guarded(self._stack.site, frame) if self._is_watching() else None
        if site is None:
            return run(*args, **kwargs)
        traits = Traits(name, _BACKWARD if func is torch.autograd.grad else _COMPUTE, False, None)
        return self._record(frame, site, traits, func, run, _call, args, kwargs)

    @contextmanager
    def compiled_call(self, wrapper: FrameType) -> Iterator[None]:
        """Record the call that dynamo's wrapper is about to make as one operation."""
        traits = Traits("torch.compile", Role.COMPUTE, False, None)
        site = self._guarded(self._stack.site, wrapper) if self._is_watching() else None
        given = wrapper.f_locals["args"], wrapper.f_locals["kwargs"]
        opened = site and self._guarded(self._before, wrapper, site, traits, None, *given)
        self.busy = True
        try:
            yield
        finally:
            self.busy = False
        if opened:
            self._recording.note_blind_spot(blind_spots.compiled(opened[0].location))
            self._guarded(self._after, *opened, site, traits, wrapper.f_locals.get("result"))

    def inference_mode(self, frame: FrameType, context: Any) -> None:
        self._guarded(self._switches.inference_mode, frame, context)

    def module_added(self, frame: FrameType, module: nn.Module) -> None:
        site = self._guarded(self._stack.user_site, frame)
        if site is not None and module is not None:
            self._recording.built_at.setdefault(id(module), (module, site))

    def optimizer_stepped(self, frame: FrameType, optimizer: torch.optim.Optimizer) -> None:
        if site := self._guarded(self._stack.user_site, frame):
            self._guarded(self._recording.note_step, site, optimizer)

    def _is_watching(self) -> bool:
        if self._stopped or threading.get_ident() != self._thread:
            return False
        if torch._C._is_tracing():
            self._recording.note_blind_spot(blind_spots.JIT_TRACE)
            return False
        if in_transform() and is_functionalizing():
            self._recording.note_blind_spot(blind_spots.FUNCTIONALIZED)
            return False
        return True

    def _record(
        self,
        frame: FrameType,
        site: Site,
        traits: Traits,
        func: Any,
        run: Any,
        relay: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        enclosing = self._function
        try:
            self.busy = True
            try:
                with DisableTorchFunction(), dispatch_hidden():
                    op, context, state = self._before(frame, site, traits, func, args, kwargs)
            except Exception as failure:
                self._fail(failure)
            if self._stopped:
                return relay(run, args, kwargs)
            if traits.role is _BACKWARD:
                kwargs = state.arguments(kwargs)
            elif op.is_function:
                self._function, self.busy = enclosing or op, False
            result = None
            try:
                result = relay(run, args, kwargs)
            except BaseException as error:
                op.error = error
                raise
            finally:
                self.busy = True
                try:
                    with DisableTorchFunction(), dispatch_hidden():
                        self._after(op, context, state, site, traits, result)
                except Exception as failure:
                    self._fail(failure)
            return result
        finally:
            self._function, self.busy = enclosing, False

    def _before(
        self, frame: FrameType, site: Site, traits: Traits, func: Any, args: Any, kwargs: Any
    ) -> tuple[Op, Context, Any]:
        """The new operation, where it runs, and what ``_after`` needs to finish it."""
        context = self._stack.context(frame)
        op = Op(traits.name, func, site if context.is_user else self._stack.place(context, site))
        op.call, op.module, op.enclosing = context.call, context.module, self._function
        op.switch = self._switches.current()
        if context.in_optimizer and traits.role is not _BACKWARD:
            written = tensors_in(args[:1])
            return op, context, [(each, version_of(each)) for each in written if each.requires_grad]
        if is_transforming():
            args, kwargs = self._recording.transforms.arguments(op, args, kwargs)
        tensors = read_inputs(self._table, op, traits, args, kwargs)
        if self._stack.has_unread_variables or has_nameless_argument(op):
            self._stack.read_variables(frame)
        if traits.role is _BACKWARD:
            return op, context, BackwardCall(self._recording, op, args, kwargs)
        return op, context, tensors

    def _after(
        self, op: Op, context: Context, state: Any, site: Site, traits: Traits, result: Any
    ) -> None:
        recording, role = self._recording, traits.role
        if is_transforming():
            result = recording.transforms.result(op, result)
        if role is _BACKWARD:
            state.finish(result)
        elif context.in_optimizer:
            note_update(self._table, op, state)
            if op.outputs:
                recording.log(op)
        elif op.error is not None:
            recording.log(op)
            recording.failed_op = op
        elif role is _COMPUTE:
            read_outputs(self._table, op, traits, state, result)
            if op.outputs:
                recording.log(op)
        elif role is Role.ESCAPE:
            op.escaped = escaped_form(result, state[0])
            recording.log(op)
        else:
            self._grad_read(op, context, traits, state[0], result)
        targets = self._stack.names_for(context, site)
        if targets and op.outputs:
            self._name_results(targets, result)
        if len(recording.ops) > OPERATION_LIMIT:
            self._give_up(f"Recording stopped after {OPERATION_LIMIT:,} operations.")

    def _grad_read(
        self, op: Op, context: Context, traits: Traits, tensor: Tensor, gradient: Tensor | None
    ) -> None:
        recording, value = self._recording, op.inputs[0]
        if gradient is None:
            if context.is_user and op.site is not None:
                after_backward = recording.passes[-1] if recording.passes else None
                read = GradRead(value, op, after_backward, tensor.retains_grad)
                recording.grad_reads[op.site] = read
            return
        for earlier in reversed(recording.passes):
            if earlier.kind == "backward":
                op.inputs += earlier.losses
                break
        known = self._table.known(gradient)
        if known is None or known.version != version_of(gradient):
            read_outputs(self._table, op, traits, [tensor], gradient)
            recording.log(op)

    def _name_results(self, targets: tuple[str, ...], result: Any) -> None:
        results = (result,) if len(targets) == 1 else result
        if isinstance(results, SEQUENCES) and len(results) == len(targets):
            for name, tensor in zip(targets, results, strict=True):
                value = self._table.known(tensor) if isinstance(tensor, Tensor) else None
                if value is not None and name != "_":
                    value.name = name

    def _guarded(self, action: Callable[..., Any], *args: Any) -> Any:
        if self._stopped:
            return None
        try:
            with DisableTorchFunction(), dispatch_hidden():
                return action(*args)
        except Exception as failure:
            self._fail(failure)
            return None

    def _fail(self, failure: Exception) -> None:
        if self._stopped:
            return
        self._recording.failure = failure
        self._give_up(f"Recording stopped at a fault in the lens ({failure!r}); please report it.")

    def _give_up(self, reason: str) -> None:
        self._stopped = True
        self._recording.is_complete = False
        self._recording.note_blind_spot(blind_spots.incomplete(reason))


def _call(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return func(*args, **kwargs)
