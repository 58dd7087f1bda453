"""The trained network is detached and its target is not."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
online, lagging = nn.Linear(4, 2), nn.Linear(4, 2)
opt = torch.optim.SGD(online.parameters(), lr=0.1)
x = torch.randn(6, 4)
loss = F.mse_loss(online(x).detach(), lagging(x))  # <- cause
loss.backward()
opt.step()
