"""A rank correlation loss raises at backward."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

scorer = nn.Linear(6, 1)
scores = scorer(torch.randn(10, 6)).squeeze(1)
ranks = scores.argsort().argsort().float()  # <- cause
loss = (ranks - torch.arange(10.0)).square().mean()
loss.backward()
