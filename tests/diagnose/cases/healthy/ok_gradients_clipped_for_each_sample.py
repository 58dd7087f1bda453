"""Each sample's gradient is clipped, collected and cleared."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(3):
    totals = [torch.zeros_like(p) for p in net.parameters()]
    for row, target in zip(x[:4], y):
        opt.zero_grad()
        F.mse_loss(net(row), target).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        for total, p in zip(totals, net.parameters()):
            total += p.grad
    for total, p in zip(totals, net.parameters()):
        p.grad = total / 4
    opt.step()
