"""From the sixth step on, a branch detaches the first layer."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(9):
    hidden = net[0](x)
    if step >= 5:
        hidden = hidden.detach()  # <- cause
    opt.zero_grad()
    F.mse_loss(net[1:](hidden), y).backward()
    opt.step()
