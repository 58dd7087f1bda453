"""A detached term is blended in by lerp."""
# expect: cut
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 2)


def objective():
    out = net(torch.randn(8, 4))
    size = out.abs().mean().detach()  # <- cause
    return torch.lerp((out - 1).square().mean(), size, 0.3)


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
