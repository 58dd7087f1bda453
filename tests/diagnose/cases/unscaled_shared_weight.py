"""One weight of unit variance is applied ten times."""
# expect: exploding
import torch

torch.manual_seed(0)
weight = torch.randn(32, 32).requires_grad_()
h = torch.randn(4, 32)
for _ in range(10):
    h = torch.relu(h @ weight)  # <- cause
h.mean().backward()
