"""A meta-learner asks for the first order."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)


def meta_loss(second_order=False):
    x = torch.randn(2, 6, 2)
    slopes = torch.autograd.grad(net(x[0]).square().mean(), list(net.parameters()), create_graph=second_order)
    fast = [p - 0.1 * g for p, g in zip(net.parameters(), slopes)]
    return F.linear(x[1], *fast).square().mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = meta_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
