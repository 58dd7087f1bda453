"""Each step climbs, takes a second gradient, goes back and updates."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(4):
    F.mse_loss(net(x), y).backward()
    old = [p.data.clone() for p in net.parameters()]
    for p in net.parameters():
        p.data.add_(0.05 * p.grad / p.grad.norm())
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    for p, before in zip(net.parameters(), old):
        p.data = before
    opt.step()
    opt.zero_grad()
