"""What several rules need to know about a recording, worked out once."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from torch import nn

from autograd_lens.capture.backward.nodes import LiveNode
from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Leaf, Op, Value
from autograd_lens.capture.recording import Recording
from autograd_lens.diagnose.drafts import built_place, place, places_of
from autograd_lens.diagnose.flow import Flow, is_phantom
from autograd_lens.diagnose.signal import Signal
from autograd_lens.diagnose.trips import Trips
from autograd_lens.graph.findings import Place

LEFT_OUT = "the optimizer that trains here does not hold them"
_LISTS = (nn.ModuleList, nn.ModuleDict)


class Facts:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.flow = Flow(recording)
        self.trips = Trips(self.flow)
        self.explained: set[Leaf] = set()
        """Leaves whose trouble an earlier rule has accounted for."""
        self.explained_passes: set[Pass] = set()
        self.blamed: set[object] = set()
        """Nodes at which a gradient was found to end."""
        self._signals: dict[Pass, Signal] = {}
        self._upstream: dict[Pass, dict[Value, Value | None]] = {}

    @cached_property
    def passes(self) -> list[Pass]:
        """The passes that start from what is surely meant to be differentiated."""
        return [each for each in self.recording.passes if not each.guessed and each.losses]

    @cached_property
    def training(self) -> list[Pass]:
        """The passes that are meant to reach every trainable tensor."""
        return [each for each in self.passes if each.wanted is None]

    def signal(self, within: Pass) -> Signal:
        if within not in self._signals:
            self._signals[within] = Signal(within)
        return self._signals[within]

    def upstream(self, within: Pass) -> dict[Value, Value | None]:
        if within not in self._upstream:
            self._upstream[within] = self.flow.upstream(within.losses)
        return self._upstream[within]

    def flow_changed(self) -> None:
        self._upstream.clear()
        vars(self).pop("_rewrapped", None)

    @cached_property
    def connected(self) -> set[Leaf]:
        """The leaves in the graph of some pass that wants them, whatever gradient they got."""
        found = {leaf for leaf in self.recording.leaves if leaf.reached}
        for each in self.recording.passes:
            leaves = {node.leaf for node in each.nodes if node.leaf}
            if each.wanted is not None:
                leaves &= {value.leaf for value in each.wanted}
            found |= leaves
        return found - self.flow.overlooked

    @cached_property
    def trainable(self) -> list[Leaf]:
        """The leaves that the user can be expected to want a gradient for."""
        return [leaf for leaf in self.recording.leaves if self._is_trainable(leaf)]

    @cached_property
    def starved(self) -> dict[Leaf, None]:
        return dict.fromkeys(leaf for leaf in self.trainable if leaf not in self.connected)

    @cached_property
    def values_of(self) -> dict[Leaf, list[Value]]:
        """The states of each leaf that some call used."""
        found: dict[Leaf, list[Value]] = {}
        for value in self.flow.users:
            if value.leaf is not None:
                found.setdefault(value.leaf, []).append(value)
        return found

    @cached_property
    def leaf_nodes(self) -> dict[Leaf, LiveNode]:
        return {node.leaf: node for node in self.recording.live.values() if node.leaf}

    @cached_property
    def learning_models(self) -> set[str]:
        """The names of the outermost modules that hold a connected leaf."""
        return {leaf.name.partition(".")[0] for leaf in self.connected if leaf.module}

    def node_of(self, value: Value) -> LiveNode | None:
        if value.leaf is not None:
            return self.leaf_nodes.get(value.leaf)
        return self.recording.live.get(value.grad_fn)

    def users_of(self, leaf: Leaf) -> list[Op]:
        return [op for value in self.values_of.get(leaf, ()) for op in self.flow.users[value]]

    def tracked_use(self, leaf: Leaf) -> Op | None:
        """The first call that made a graph from the leaf."""
        return next((op for op in self.users_of(leaf) if any(v.grad_fn for v in op.outputs)), None)

    def is_optimized(self, leaf: Leaf) -> bool | None:
        """Whether an optimizer holds the leaf. None if no optimizer is in sight."""
        held = self.recording.optimized
        return None if held is None else id(leaf.tensor) in held

    def is_stepped(self, leaf: Leaf) -> bool | None:
        """Like ``is_optimized``, but if some optimizers take a step, the others do not count."""
        steps = self.recording.optimizer_steps.values()
        if not any(step.is_fed for step in steps):
            return self.is_optimized(leaf)
        return any(id(leaf.tensor) in step.held for step in steps)

    def is_left_out(self, leaves: Iterable[Leaf]) -> bool:
        """Whether an optimizer trains other tensors, and none trains these."""
        held = [self.is_stepped(leaf) for leaf in leaves]
        return False in held and not any(held) and any(map(self.is_stepped, self.connected))

    def is_probe(self, leaf: Leaf) -> bool:
        """Whether the user's code goes on to use the gradient of this very leaf."""
        return leaf in self._probes or bool(self.is_optimized(leaf))

    def is_made_in_forward(self, leaf: Leaf) -> bool:
        made = leaf.first.producer
        return made is not None and made.module is not None

    def is_stand_in(self, leaf: Leaf) -> bool:
        """Whether the leaf only rewraps a computed value, and nobody uses its gradient."""
        return leaf in self._rewrapped and not self.is_probe(leaf)

    def at(self, op: Op | None, role: str) -> list[Place | None]:
        return places_of(self.recording, op, role)

    def loss_place(self, within: Pass) -> Place | None:
        made = within.losses[0].producer if within.losses else None
        return place(made.location if made else None, "the loss")

    def pass_place(self, within: Pass, role: str = "backward") -> Place | None:
        return place(within.location, role)

    def origin_place(self, leaf: Leaf) -> Place | None:
        """The line that built the leaf's layer, or else made the leaf."""
        made = leaf.first.producer.location if leaf.first.producer else None
        return built_place(self.recording, leaf.module) or place(made, "made here")

    def step_places(self, tensors: set[int]) -> list[Place | None]:
        """The steps of the optimizers that hold any of the tensors with these ids."""
        steps = self.recording.optimizer_steps.values()
        return [place(step.site.location, "steps here") for step in steps if step.held & tensors]

    def is_alternative(self, leaf: Leaf) -> bool:
        """Whether the leaf is in a list of modules, another of which does learn."""
        return any(leaf.name.startswith(path) for path in self._module_lists)

    @cached_property
    def _module_lists(self) -> list[str]:
        paths = self.recording.module_paths
        lists = [
            paths.get(id(module), "?") + "."
            for module, _ in self.recording.built_at.values()
            if isinstance(module, _LISTS)
        ]
        lists += [
            paths.get(id(child), "?") + "."
            for module in self.recording.called_modules.values()
            for child in module.children()
            if isinstance(child, _LISTS)
        ]
        # A list that is itself in a variable is known only by the paths of its members.
        called = {paths.get(each) for each in self.recording.called_modules}
        members = (path.rpartition(".") for path in called if path)
        lists += [f"{top}." for top, _, index in members if index.isdigit() and top not in called]
        moving = [leaf.name for leaf in self.connected if leaf.moved]
        return [path for path in set(lists) if any(name.startswith(path) for name in moving)]

    @cached_property
    def _connected_names(self) -> set[str]:
        return {leaf.name for leaf in self.connected}

    @cached_property
    def _probes(self) -> set[Leaf | None]:
        found = {value.leaf for each in self.passes for value in each.wanted or ()}
        for op in self.flow.ops:
            if op.name == "grad" and op.inputs and any(v in self.flow.users for v in op.outputs):
                found.add(op.inputs[0].leaf)
        return found

    @cached_property
    def _rewrapped(self) -> set[Leaf]:
        plain = [leaf for leaf in self.recording.leaves if leaf.module is None]
        if not any(self.flow.parents(leaf.first) for leaf in plain):
            return set()
        origins = [value for value in self.flow.users if value.requires_grad]
        after = self.flow.downstream(
            child for value in origins for child in self.flow.children(value) if child.leaf is None
        )
        return {
            leaf
            for leaf in plain
            if any(each.requires_grad or each in after for each in self.flow.parents(leaf.first))
        }

    def _is_trainable(self, leaf: Leaf) -> bool:
        wants = leaf.latest.requires_grad if leaf.tensor is None else leaf.tensor.requires_grad
        if not wants or 0 in leaf.first.shape or is_phantom(leaf.first):
            return False
        if leaf.named_by_user or self.is_optimized(leaf):
            return True
        if leaf.name in self._connected_names:
            return False  # What a variable held in an earlier step of a loop.
        return bool(leaf.name) and leaf.module is None and leaf not in self._rewrapped
