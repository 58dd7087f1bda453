"""A zero_grad between two backward calls drops the first loss."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(4):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    net.zero_grad(set_to_none=False)  # <- cause
    net(x).abs().mean().backward()
    opt.step()

# reason: cleared before any update
