"""Each point is drawn to its nearest target."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = (net(torch.randn(8, 3)) - torch.randn(8)).abs().amin(1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
