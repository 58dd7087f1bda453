"""A relative error divides by a target of almost zero in the third step."""
# expect: exploding
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.Adam(net.parameters())
for step in range(10):
    target = y.abs() + 1
    target[3] = 1e-6 if step == 2 else 1.0
    opt.zero_grad()
    error = (net(x) - target) / target  # <- cause
    error.abs().mean().backward()
    opt.step()

# reason: step 2
