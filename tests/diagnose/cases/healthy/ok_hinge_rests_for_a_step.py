"""One batch already meets the margin."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(8):
    opt.zero_grad()
    F.relu(net(x) + (-50 if step == 5 else 1)).mean().backward()
    opt.step()
