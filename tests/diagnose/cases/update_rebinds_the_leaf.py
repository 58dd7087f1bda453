"""A hand-written update makes the weight a computed tensor."""
# expect: non-leaf
import torch

torch.manual_seed(0)
w = torch.ones(3, requires_grad=True)
for _ in range(2):
    w.square().sum().backward()
    w = w - 0.1 * w.grad  # <- cause
