"""The models that the tracing benchmark runs. Each returns a scalar loss for a fixed batch."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Transformer(nn.Module):
    def __init__(self, layers: int = 12, width: int = 256, vocabulary: int = 1000) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.head(self.encoder(self.embed(tokens)))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        out = self.second(self.first(x).relu_())
        out += self.shortcut(x)
        return out.relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.stages = nn.Sequential(
            *(
                nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs))
                for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
            )
        )
        self.classifier = nn.Linear(512, 1000)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.classifier(self.stages(self.stem(images)).mean((2, 3)))
        return nn.functional.cross_entropy(logits, torch.arange(len(images)))


class Recurrence(nn.Module):
    """Three tiny operations a step, so that the tracer's own cost is all that shows."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.a = nn.Parameter(torch.full((16,), 0.9))
        self.b = nn.Parameter(torch.full((16,), 0.1))

    def forward(self, h: Tensor) -> Tensor:
        a, b = self.a, self.b
        for _ in range(self.steps):
            h = torch.tanh(h * a + b)
        return h.sum()


Workload = tuple[nn.Module, Tensor]

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "Transformer": lambda: (Transformer(), torch.randint(1000, (4, 64))),
    "ResNet-18": lambda: (ResNet18(), torch.randn(4, 3, 224, 224)),
    "1,000-step loop": lambda: (Recurrence(1000), torch.randn(16)),
    "10,000 nodes": lambda: (Recurrence(3333), torch.randn(16)),
    "100,000 nodes": lambda: (Recurrence(33333), torch.randn(16)),
}
