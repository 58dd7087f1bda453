"""A kernel compares every generated number with every real one."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)


def mmd():
    made, real = net(torch.randn(16, 2)), torch.randn(16)
    return torch.exp(-((made - made.T) ** 2)).mean() - 2 * torch.exp(-((made - real) ** 2)).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = mmd()
    opt.zero_grad()
    loss.backward()
    opt.step()
