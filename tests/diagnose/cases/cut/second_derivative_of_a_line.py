"""A linear function's slope has no graph, even with `create_graph`."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
x = torch.randn(3, requires_grad=True)
(slope,) = torch.autograd.grad((3 * x).sum(), x, create_graph=True)  # <- cause
(curvature,) = torch.autograd.grad(slope.sum(), x)

# reason: is a constant
