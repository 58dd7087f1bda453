"""The curvature of a ReLU network is zero, so a residual of the wave equation trains nothing."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 1))  # <- cause
x = torch.rand(12, 1, requires_grad=True)
(slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)  # <- also
(curve,) = torch.autograd.grad(slope.sum(), x, create_graph=True)  # <- also
loss = (curve + x.detach().sin()).square().mean()
loss.backward()

# reason: does not change with the weights
# fix: ('tanh', 'ReLU', 'Tanh')
