"""A distance is rewarded only up to a margin, which it has reached."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 3)
opt = torch.optim.SGD(net.parameters(), 0.01)
for _ in range(3):
    a, b = net(torch.randn(8, 4)), net(torch.randn(8, 4) + 20)
    loss = a.square().mean() - (a - b).norm(dim=1).clamp(max=1.0).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
