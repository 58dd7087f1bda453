"""A layer asserts that its attention is finite."""
# expect: non-finite
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 4)


def attend(x, keep):
    weights = (net(x) @ x.T).masked_fill(~keep, float("-inf")).softmax(-1)  # <- cause
    assert not weights.isnan().any()
    return weights @ x


opt = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(5):
    keep = torch.ones(5, 5, dtype=torch.bool)
    keep[2] = step != 3
    opt.zero_grad()
    attend(torch.randn(5, 4), keep).square().mean().backward()
    opt.step()
