"""The rate is too small for weights with eight bits of precision."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
net, x, y = net.bfloat16(), x.bfloat16(), y.bfloat16()
opt = torch.optim.AdamW(net.parameters(), lr=1e-5)
for step in range(4):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()  # <- cause

# reason: too small for bfloat16
# fix: ('float32', 'net.bfloat16(), x.bfloat16(), y.bfloat16()', 'net, x, y')
