"""A fit that has converged has a tiny gradient."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
x = torch.randn(20, 2)
net, y = nn.Linear(2, 1), x.sum(1, keepdim=True)
opt = torch.optim.SGD(net.parameters(), lr=0.3)
for _ in range(120):
    opt.zero_grad()
    (net(x) - y).square().mean().backward()
    opt.step()
