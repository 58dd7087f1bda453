"""A hand-written update forgets no_grad."""
# expect: in-place
import torch

torch.manual_seed(0)
w = torch.ones(3, requires_grad=True)
w.square().sum().backward()
w -= 0.1 * w.grad  # <- cause

# fix: ('torch.no_grad()', 'w -= ', 'with torch.no_grad():\n    w -= ')
