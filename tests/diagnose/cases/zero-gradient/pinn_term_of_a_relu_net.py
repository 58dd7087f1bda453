"""The equation's term trains nothing, and the boundary's does."""
# expect: zero-gradient
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 1))


def objective():
    x = torch.rand(32, 1, requires_grad=True)
    (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)  # <- also
    (curve,) = torch.autograd.grad(slope.sum(), x, create_graph=True)  # <- also
    pde = (curve + x.detach().sin()).square().mean()  # <- cause
    return pde + net(torch.zeros(1, 1)).square().mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
