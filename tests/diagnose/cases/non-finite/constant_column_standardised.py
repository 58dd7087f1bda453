"""A constant feature is divided by its spread of zero."""
# expect: non-finite
import torch
import torch.nn as nn

torch.manual_seed(0)
x = torch.randn(8, 3)
x[:, 1] = 2.0
x = (x - x.mean(0)) / x.std(0)  # <- cause
nn.Linear(3, 1)(x).square().mean().backward()

# fix: ('clamp_min(1e-12)', 'std(0)', 'std(0).clamp_min(1e-12)')
