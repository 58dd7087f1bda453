"""A penalty is weighted by squared gradients and anchored at copied weights."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Linear(4, 3)
F.cross_entropy(net(torch.randn(10, 4)), torch.randint(3, (10,))).backward()
fisher = [p.grad.square() for p in net.parameters()]
anchor = [p.detach().clone() for p in net.parameters()]
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    stay = sum((f * (p - a) ** 2).sum() for f, p, a in zip(fisher, net.parameters(), anchor))
    (F.cross_entropy(net(torch.randn(10, 4)), torch.randint(3, (10,))) + stay).backward()
    optimizer.step()
