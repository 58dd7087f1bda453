"""The hand-written update makes new tensors and drops them."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
for step in range(3):
    net.zero_grad()
    F.mse_loss(net(x), y).backward()
    with torch.no_grad():
        for p in net.parameters():
            p = p - 0.05 * p.grad  # <- cause

# reason: nothing uses
# fix: ('p -= ', 'p = p - ', 'p -= ')
