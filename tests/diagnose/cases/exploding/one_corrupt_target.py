"""One target in one batch is huge, and all stays finite."""
# expect: exploding
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.Adam(net.parameters())
for step in range(14):
    target = y.clone()
    if step == 9:
        target[11] = 1e5  # <- cause
    opt.zero_grad()
    F.mse_loss(net(x), target).backward()
    opt.step()

# reason: sample 11
