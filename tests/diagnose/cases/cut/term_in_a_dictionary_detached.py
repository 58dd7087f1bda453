"""One entry of a dictionary of losses was detached for logging."""
# expect: cut
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 2)


def objective():
    out = net(torch.randn(8, 4))
    parts = {"fit": (out - 1).square().mean(), "smooth": out.diff(dim=0).abs().mean().detach()}  # <- cause
    return sum(weight * parts[key] for key, weight in {"fit": 1.0, "smooth": 0.3}.items())


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
