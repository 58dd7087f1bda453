"""Weights are nudged along their gradient and back between two passes."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net, x, y = nn.Linear(4, 2), torch.randn(9, 4), torch.randint(2, (9,))
F.cross_entropy(net(x), y).backward()
with torch.no_grad():
    nudges = [0.05 * p.grad / p.grad.norm() for p in net.parameters()]
    for p, nudge in zip(net.parameters(), nudges):
        p.add_(nudge)
net.zero_grad()
F.cross_entropy(net(x), y).backward()
with torch.no_grad():
    for p, nudge in zip(net.parameters(), nudges):
        p.sub_(nudge + 0.1 * p.grad)
