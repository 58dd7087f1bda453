"""A recurrence multiplies its state by the same small learnt decay in every step."""
# expect: vanishing
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decay = nn.Linear(3, 4), nn.Parameter(torch.full((4,), 0.5))
h = encoder(torch.randn(2, 3))
for x in torch.randn(40, 2, 4):
    h = h * decay + x  # <- cause
h.square().mean().backward()
