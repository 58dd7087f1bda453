"""Each quantile is compared with each target sample."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net, taus = nn.Linear(4, 8), (torch.arange(8) + 0.5) / 8


def quantile_loss():
    error = torch.randn(8)[:, None] - net(torch.randn(4))
    return (error.abs() * (taus - (error < 0).float()).abs()).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = quantile_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
