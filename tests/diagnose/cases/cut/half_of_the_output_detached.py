"""The rows of the layer that predict the spread never change."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 6)
mean, spread = net(torch.randn(8, 4)).chunk(2, dim=1)
scale = spread.exp().detach()  # <- cause
loss = ((mean - torch.randn(8, 3)) / scale).square().mean()
loss.backward()
