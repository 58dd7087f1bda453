"""The first layers of a deep sigmoid network do not move."""
# expect: vanishing
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
layers = []
for _ in range(12):
    layers += [nn.Linear(8, 8), nn.Sigmoid()]  # <- cause
net = nn.Sequential(*layers)
F.mse_loss(net(torch.randn(6, 8)), torch.rand(6, 8)).backward()

# reason: in each of 12 rounds with `sigmoid`
# fix: ('norm layers', '8), nn.Sigmoid()', '8), nn.BatchNorm1d(8), nn.Sigmoid()')
