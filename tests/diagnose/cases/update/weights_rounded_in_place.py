"""Quantising the trained weights themselves undoes each small update."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for p in net.parameters():
    p.data = (p.data * 8).round() / 8
for step in range(4):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()
    for p in net.parameters():
        p.data = (p.data * 8).round() / 8  # <- cause

# reason: back to the old values
