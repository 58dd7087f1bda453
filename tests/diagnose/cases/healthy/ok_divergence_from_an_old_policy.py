"""The old log-probabilities of the same network are a baseline."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)


def objective():
    x = torch.randn(8, 4)
    with torch.no_grad():
        old = net(x).log_softmax(1)
    new = net(x).log_softmax(1)
    return -new[:, 0].mean() + 0.1 * (old.exp() * (old - new)).sum(1).mean() + 0.1 * (new - old).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
