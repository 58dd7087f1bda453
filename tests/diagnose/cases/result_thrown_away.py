"""A layer's result is not assigned."""
# expect: unused
import math

import torch
import torch.nn as nn

torch.manual_seed(0)
first, second, last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
h = first(torch.randn(8, 4))
second(h)  # <- cause
print(h.mean().item())
last(h / math.sqrt(3)).square().mean().backward()
