"""Gradients are accumulated over steps, each of which trains another head."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
trunk, heads = nn.Linear(3, 4), [nn.Linear(4, 1) for _ in range(3)]
for head in heads:
    (head(trunk(torch.randn(5, 3))).square().mean() / 3).backward()
