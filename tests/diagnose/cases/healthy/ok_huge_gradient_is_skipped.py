"""A guard drops the batch whose gradient is too large."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(12):
    F.mse_loss(net(x), y * (1e5 if step == 9 else 1)).backward()
    if net[2].bias.grad.abs() < 100:
        opt.step()
    opt.zero_grad()
