"""The schedule starts at zero and stays there."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda k: min(k / 4, 1))  # <- cause
for step in range(4):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()

# reason: never takes a step
# fix: ("scheduler's `step()`", 'opt.step()', 'opt.step()\n    schedule.step()')
