"""Averaged weights replace the trained ones only while validating."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
average = [p.detach().clone() for p in net.parameters()]
for step in range(4):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()
    with torch.no_grad():
        backup = [p.clone() for p in net.parameters()]
        for p, mean in zip(net.parameters(), average):
            p.copy_(mean.lerp_(p, 0.1))
        score = F.mse_loss(net(x), y)
        for p, old in zip(net.parameters(), backup):
            p.copy_(old)
