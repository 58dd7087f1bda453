"""Targets hold NaN where they are unknown, and are selected first."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)


def objective():
    target = torch.tensor([1.0, float("nan"), 0.5, 2.0])
    known = ~target.isnan()
    assert known.any()
    return F.mse_loss(net(torch.randn(4, 4))[known, 0], target[known])


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
