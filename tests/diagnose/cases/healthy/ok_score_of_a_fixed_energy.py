"""The derivative of a network that nobody optimizes is the target."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
energy, net = nn.Sequential(nn.Linear(2, 8), nn.SiLU(), nn.Linear(8, 1)), nn.Linear(2, 2)
opt = torch.optim.Adam(net.parameters())
x = torch.randn(8, 2, requires_grad=True)
(score,) = torch.autograd.grad(energy(x).sum(), x)
F.mse_loss(net(x), score).backward()
