"""Scores hold minus infinity and a detached maximum, and the key bias is redundant."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

query, key, value = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 6)
x = torch.randn(2, 5, 6)
scores = (query(x) @ key(x).mT).masked_fill(torch.ones(5, 5).triu(1).bool(), float("-inf"))
weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
loss = F.mse_loss(weights / weights.sum(-1, keepdim=True) @ value(x), x)
loss.backward()
