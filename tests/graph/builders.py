"""Graphs built by hand, in shapes and sizes that would be slow to trace."""

import random

from autograd_lens.graph.records import (
    Edge,
    Graph,
    Location,
    NodeRecord,
    PassRecord,
    Scope,
    Summary,
    TensorInfo,
)

TENSOR = TensorInfo((4, 8), "float32", "cpu")


def summary(norm=1.0, nans=0):
    return Summary(32, -norm, norm, 0.0, norm, 0 if norm else 32, nans, 0)


class Builder:
    def __init__(self):
        self.graph = Graph(passes=[PassRecord("backward", ())])

    def leaf(self, name, module=""):
        return self._add(NodeRecord(0, "leaf", name, module=module, incoming=(summary(),)))

    def op(self, name, *inputs, line=None, code="", scope=None, norm=1.0, nans=0):
        node = len(self.graph.nodes)
        gradient = summary(norm, nans)
        edges = [Edge(node, i, to, 0, "input", TENSOR, gradient) for i, to in enumerate(inputs)]
        location = Location("model.py", line, code=code) if line else None
        record = NodeRecord(0, "backward", name, location=location, scope=scope, order=node)
        record.incoming, record.inputs = (gradient,), tuple(edges)
        record.seconds, record.saved_bytes = 1e-5, 128
        return self._add(record)

    def _add(self, record):
        record.id, record.outputs = len(self.graph.nodes), (TENSOR,)
        self.graph.nodes.append(record)
        return record.id


def loop(steps, located=True):
    """``h = tanh(h * a + b)``, with a gradient of size ``step + 1`` at each step."""
    build = Builder()
    a, b, h = build.leaf("a"), build.leaf("b"), None
    place = {"line": 3, "code": "h = torch.tanh(h * a + b)"} if located else {}
    for step in range(steps):
        h = build.op("MulBackward0", h, a, **place)
        h = build.op("AddBackward0", h, b, **place)
        h = build.op("TanhBackward0", h, norm=step + 1.0, **place)
    build.op("SumBackward0", h)
    return build.graph


def blocks(count):
    """A module that holds residual blocks, each with two linear layers."""
    build = Builder()
    net = Scope(0, None, "forward", None, "net", "Net")
    h = build.op("EmbeddingBackward0", build.leaf("net.embed.weight", "net.embed"), scope=net)
    for index in range(count):
        block = Scope(0, net, "forward", None, f"net.blocks.{index}", "Block")
        skip = h
        for name in ("up", "down"):
            path = f"{block.module}.{name}"
            layer = Scope(0, block, "forward", None, path, "Linear")
            weight = build.op("TBackward0", build.leaf(f"{path}.weight", path), scope=layer)
            h = build.op("AddmmBackward0", build.leaf(f"{path}.bias", path), h, weight, scope=layer)
            h = build.op("GeluBackward0", h, scope=block)
        h = build.op("AddBackward0", skip, h, scope=block, norm=0.5**index)
    build.op("MeanBackward0", h, line=9, code="loss = net(tokens).mean()")
    return build.graph


def tangle(size, seed, fan_in=2):
    """No scopes, no lines and no repeats, with edges of every length."""
    choose, build = random.Random(seed), Builder()
    build.leaf("x")
    for index in range(size):
        if choose.random() < 0.1:
            build.leaf(f"w{index}")
        inputs = [choose.randrange(len(build.graph.nodes)) for _ in range(fan_in)]
        build.op(f"Op{choose.randrange(50)}Backward0", *inputs)
    return build.graph


def wide(size):
    build = Builder()
    build.op("StackBackward0", *(build.leaf(f"w{index}") for index in range(size)))
    for index in range(size):
        build.leaf(f"unused{index}")
    return build.graph


def nested(depth):
    """Modules inside modules, each with many operations of its own."""
    build, scope = Builder(), None
    h = build.leaf("x")
    for level in range(depth):
        scope = Scope(level, scope, "forward", None, f"m{level}", "Nest")
        for index in range(30):
            h = build.op(f"Op{index}Backward0", h, build.leaf("w", "m"), scope=scope)
    return build.graph
