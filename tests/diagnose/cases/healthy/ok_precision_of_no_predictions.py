"""A metric is zero over zero, and only logged."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)


def objective():
    scores = net(torch.randn(8, 4))
    chosen = scores > 50
    precision = (chosen & (scores > 0)).sum() / chosen.sum()
    print(0.0 if precision.isnan() else precision.item())
    return scores.square().mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
