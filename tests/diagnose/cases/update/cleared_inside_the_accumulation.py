"""Only the last micro-batch of each step counts."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(3):
    for part, target in zip(x.chunk(2), y.chunk(2)):
        opt.zero_grad()  # <- cause
        F.mse_loss(net(part), target).backward()
    opt.step()

# reason: cleared before any update
# fix: ('only after `step()`', '        opt.zero_grad()\n        F.mse_loss(net(part), target).backward()\n    opt.step()', '        F.mse_loss(net(part), target).backward()\n    opt.step()\n    opt.zero_grad()')
