"""Scaled gradients are averaged over their micro-batches by hand."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 2)
opt = torch.optim.SGD(net.parameters(), 0.1)
scaler = torch.amp.GradScaler("cpu")
for _ in range(3):
    opt.zero_grad()
    for _ in range(8):
        scaler.scale(F.cross_entropy(net(torch.randn(8, 4)), torch.randint(2, (8,)))).backward()
    for p in net.parameters():
        p.grad /= 8
    scaler.step(opt)
    scaler.update()
