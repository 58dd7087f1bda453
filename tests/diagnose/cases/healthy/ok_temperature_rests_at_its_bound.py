"""A learnt scale is clamped back to its limit after each update."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
scale = nn.Parameter(torch.tensor(1.0))
opt = torch.optim.SGD([scale, *net.parameters()], lr=0.01)
for step in range(4):
    opt.zero_grad()
    (F.mse_loss(net(x), y) - scale).backward()
    opt.step()
    scale.data.clamp_(max=1.0)
