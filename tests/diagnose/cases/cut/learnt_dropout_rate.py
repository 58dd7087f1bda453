"""The dropout rate is a parameter."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
rate, layer = nn.Parameter(torch.tensor(-1.0)), nn.Linear(4, 1)
h = F.dropout(torch.randn(8, 4), p=rate.sigmoid().item())  # <- cause
layer(h).square().mean().backward()
