"""An input is perturbed along its gradient, and the network is trained on the result."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
x, y = torch.randn(8, 6), torch.randint(3, (8,))
moved = x.clone()
for _ in range(3):
    moved = moved.detach().requires_grad_()
    (slope,) = torch.autograd.grad(F.cross_entropy(net(moved), y), moved)
    moved = moved + 0.01 * slope.sign()
F.cross_entropy(net(moved.detach()), y).backward()
