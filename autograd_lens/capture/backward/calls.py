"""Records one call of ``backward`` or ``autograd.grad``."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from autograd_lens.capture import blind_spots
from autograd_lens.capture.backward.new_nodes import claim_new_nodes
from autograd_lens.capture.backward.nodes import next_sequence_number
from autograd_lens.capture.backward.passes import Pass, Watch
from autograd_lens.capture.forward.flow import Memory, Op, Value
from autograd_lens.capture.recording import Recording
from autograd_lens.capture.steps.loops import admit
from autograd_lens.graph.collector import collector_paused


class BackwardCall:
    @collector_paused
    def __init__(
        self, recording: Recording, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._recording = recording
        self._op = op
        is_grad = op.func is torch.autograd.grad
        roots = _as_list(args[0])
        given = next(
            (kwargs[key] for key in ("gradient", "grad_tensors", "grad_outputs") if key in kwargs),
            None,
        )
        wanted = args[1] if is_grad else kwargs.get("inputs")
        self._pass = Pass("grad" if is_grad else "backward", op, self._values(roots))
        self._pass.create_graph = bool(kwargs.get("create_graph"))
        if wanted is not None:
            self._pass.wanted = self._values(_as_list(wanted))
        op.sources = self._pass.losses + (self._pass.wanted or [])
        self._watch: Watch | None = None
        seeds = self._seeds = _as_list(given)
        if kwargs.get("is_grads_batched") or any(map(_is_batched, seeds)):
            recording.note_blind_spot(blind_spots.BATCHED_GRADIENTS)
            return
        recording.attach(self._pass, roots, seeds)
        retain = kwargs.get("retain_graph")
        self._watch = Watch(self._pass, not (self._pass.create_graph if retain is None else retain))
        try:
            self._watch.start(recording.has_uncounted_writes)
        except BaseException:
            self._watch.remove_hooks()
            raise

    def arguments(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The user's keywords, changed to keep the nodes callable."""
        return {**kwargs, "retain_graph": True} if self._watch and self._watch.retains else kwargs

    @collector_paused
    def finish(self, result: Any) -> None:
        op, table = self._op, self._recording.values
        op.last_sequence = next_sequence_number()
        self._pass.error = op.error
        if self._watch is not None:
            self._watch.stop()
        gradients = _as_list(result)
        if result is None and self._pass.create_graph:
            gradients = [node.variable.grad for node in self._pass.nodes if node.is_leaf]
        op.outputs += [table.add(each, op, Memory()) for each in gradients if each is not None]
        self._recording.log(op)
        if self._pass.create_graph:
            claim_new_nodes(self._pass, self._seeds, self._recording.live)
        self._recording.replicas.after_backward(self._pass)
        if self._watch is not None:
            if self._watch.failure is not None:
                raise self._watch.failure
            admit(self._recording, self._pass)

    def _values(self, things: list[Any]) -> list[Value]:
        table = self._recording.values
        return [table.current(each) for each in things if isinstance(each, Tensor)]


def _is_batched(seed: Any) -> bool:
    return isinstance(seed, Tensor) and torch._C._functorch.is_legacy_batchedtensor(seed)


def _as_list(things: Any) -> list[Any]:
    if isinstance(things, dict):
        return list(things.values())
    if isinstance(things, list | tuple) and not hasattr(things, "output_nr"):
        return list(things)
    return [] if things is None else [things]
