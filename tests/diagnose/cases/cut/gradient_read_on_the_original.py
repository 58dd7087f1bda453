"""The gradient of the original is None after its copy was trained."""
# expect: cut
import copy

import torch
import torch.nn as nn

torch.manual_seed(0)
meta = nn.Linear(3, 1)
fast = copy.deepcopy(meta)  # <- cause
fast(torch.randn(5, 3)).square().mean().backward()
print(meta.weight.grad)
