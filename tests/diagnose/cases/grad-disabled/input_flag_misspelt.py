"""The input's gradient is asked for, but the flag was never set."""
# expect: grad-disabled
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
points = torch.rand(16, 2)  # <- cause
points.require_grad = True  # <- also
height = net(points)
(slope,) = torch.autograd.grad(height.sum(), points, create_graph=True)  # <- also
