"""A hand-written update uses the running sum of gradients."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
for step in range(4):
    F.mse_loss(net(x), y).backward()  # <- cause
    for p in net.parameters():
        p.data -= 0.05 * p.grad.data

# reason: is not cleared
# fix: ('p.grad = None', 'p.grad.data\n', 'p.grad.data\n        p.grad = None\n')
