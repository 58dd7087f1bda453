"""Two terms are weighted by learnt variances."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.ParameterDict({"w": torch.randn(4, 2), "log_var": torch.zeros(2)})


def objective():
    first, second = (torch.randn(8, 4) @ net["w"]).square().mean(0)
    log_var = net["log_var"]
    return first * (-log_var[0]).exp() + log_var[0] + second * (-log_var[1]).exp() + log_var[1]


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
