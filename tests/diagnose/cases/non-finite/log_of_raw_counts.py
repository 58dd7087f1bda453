"""Preprocessing takes the log of a zero count, far from where the loss fails."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

counts = torch.poisson(torch.full((12, 5), 1.5))
features = counts.log()  # <- cause
net = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
attention_bias = torch.full((2, 2), float("-inf")).triu(1)
loss = F.cross_entropy(net(features), torch.randint(2, (12,)))
loss.backward()
