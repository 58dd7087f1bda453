"""The loss becomes infinite after a few steps."""
# expect: exploding
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.6)
x, y = torch.randn(32, 4) * 3, torch.randn(32, 1)
for _ in range(60):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()  # <- cause

# reason: Training diverges: the gradient's norm grows
# fix: ('Lower the learning rate', 'lr=0.6', 'lr=0.006')
