"""The prediction keeps its channel axis, and the target has none."""
# expect: loss
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Conv2d(3, 1, 3, padding=1)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = (net(torch.randn(4, 3, 6, 6)) - torch.rand(4, 6, 6)).abs().mean()  # <- cause
    opt.zero_grad()
    loss.backward()
    opt.step()
