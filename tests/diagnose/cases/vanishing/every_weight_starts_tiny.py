"""All layers of a plain stack start with far too small weights."""
# expect: vanishing
import torch
import torch.nn as nn

torch.manual_seed(0)
layers = [nn.Linear(8, 8) for _ in range(6)]
h = torch.randn(4, 8)
for layer in layers:
    nn.init.normal_(layer.weight, std=1e-3)  # <- also
    h = layer(h).tanh()  # <- cause
h.square().mean().backward()
