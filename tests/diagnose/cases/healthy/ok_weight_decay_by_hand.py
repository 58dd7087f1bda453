"""The penalty includes a bias that starts at zero."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1))
loss = net(torch.randn(8, 4)).square().mean()
for each in net.parameters():
    loss = loss + 1e-4 * each.norm() + 1e-4 * each.abs().sum()
loss.backward()
