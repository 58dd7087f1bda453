"""The derivative is asked for with respect to a column that was cut after the forward pass."""
# expect: unused
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Linear(2, 1)
points = torch.rand(7, 2, requires_grad=True)
height = net(points)
time = points[:, 1:]  # <- cause
(rate,) = torch.autograd.grad(height.sum(), time)  # <- also
