"""A single logit is given to cross_entropy."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 1)
loss = F.cross_entropy(net(torch.randn(5, 4)), torch.zeros(5, dtype=torch.long))  # <- cause
loss.backward()
