"""The divergence lies below its floor, and rests."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 2)


def elbo():
    z = net(torch.randn(8, 4))
    return (z - 1).square().mean() + z.square().mean().clamp(min=20.0)


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = elbo()
    opt.zero_grad()
    loss.backward()
    opt.step()
