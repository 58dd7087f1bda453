"""The gradient ends at a rectifier that only gets the zeros of an earlier one."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
first, second, head = nn.Linear(4, 4), nn.Linear(4, 4, bias=False), nn.Linear(4, 1, bias=False)
h = (first(torch.randn(8, 4)) - 100).relu()  # <- cause
h = second(h)
h = 2 * h
h = h.relu()
(head(h) - 1).square().mean().backward()
