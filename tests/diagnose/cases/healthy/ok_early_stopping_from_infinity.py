"""The best loss starts as infinity."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net, best = nn.Linear(4, 1), torch.tensor(float("inf"))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    loss = net(torch.randn(8, 4)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if loss < best:
        best = loss.detach()
