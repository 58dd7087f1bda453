"""A load-balancing term counts hard choices."""
# expect: cut
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)


def objective():
    scores = net(torch.randn(16, 4))
    load = F.one_hot(scores.argmax(1), 3).float().mean(0)  # <- cause
    return torch.stack([scores.square().mean(), load.var()]) @ torch.tensor([1.0, 0.1])


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
