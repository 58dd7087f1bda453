"""Dropout happens to drop the only element of a side branch."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net, gate = nn.Linear(4, 1), nn.Linear(4, 1)
x = torch.randn(1, 4)
(net(x) + F.dropout(gate(x), 0.99)).square().mean().backward()

# verdict: inconclusive
