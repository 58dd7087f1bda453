"""A hand-written sigmoid comes before a loss that applies one."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.Adam(net.parameters())
for _ in range(3):
    p = 1 / (1 + torch.exp(-net(torch.randn(8, 4))))  # <- cause
    loss = F.binary_cross_entropy_with_logits(p, torch.randint(2, (8, 1)).float())
    opt.zero_grad()
    loss.backward()
    opt.step()
