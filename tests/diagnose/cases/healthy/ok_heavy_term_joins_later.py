"""A term with a large weight is switched on after some steps."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.Adam(net.parameters())
for step in range(14):
    opt.zero_grad()
    (F.mse_loss(net(x), y) + 1e3 * (step >= 7) * net(x).abs().mean()).backward()
    opt.step()
