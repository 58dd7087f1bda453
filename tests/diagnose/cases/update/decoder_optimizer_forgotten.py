"""One of two optimizers is cleared and never stepped."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.Adam(net[0].parameters())
head_opt = torch.optim.Adam(net[2].parameters())  # <- cause
for step in range(3):
    opt.zero_grad()
    head_opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()

# reason: `head_opt` holds
