"""Clipping by hand comes after unscaling."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 2)
opt = torch.optim.SGD(net.parameters(), 0.1)
scaler = torch.amp.GradScaler("cpu")
for _ in range(4):
    opt.zero_grad()
    scaler.scale(F.cross_entropy(net(torch.randn(8, 4)), torch.randint(2, (8,)))).backward()
    scaler.unscale_(opt)
    total = torch.sqrt(sum(p.grad.pow(2).sum() for p in net.parameters()))
    for p in net.parameters():
        p.grad.mul_(min(1.0, 0.1 / (total.item() + 1e-6)))
    scaler.step(opt)
    scaler.update()
