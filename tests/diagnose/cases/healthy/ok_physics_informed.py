"""A residual made of second derivatives, in which the last bias drops out."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
x = torch.rand(16, 1, requires_grad=True)
u = net(x)
(slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
(bend,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
loss = (bend + torch.sin(x)).square().mean()
loss.backward()
