"""Only one of two optimizers is cleared."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt, other = (torch.optim.Adam(net[i].parameters()) for i in (0, 2))
for step in range(3):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()  # <- cause
    opt.step()
    other.step()

# reason: `net.2
