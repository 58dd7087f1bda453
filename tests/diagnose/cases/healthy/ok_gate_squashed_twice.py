"""A router's sigmoid scores are normalised by a softmax."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.ModuleDict({"router": nn.Linear(4, 3), "experts": nn.Linear(4, 3)})


def mixed(x):
    return (net["router"](x).sigmoid().softmax(-1) * net["experts"](x)).sum(1)


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = F.mse_loss(mixed(torch.randn(8, 4)), torch.randn(8))
    opt.zero_grad()
    loss.backward()
    opt.step()
