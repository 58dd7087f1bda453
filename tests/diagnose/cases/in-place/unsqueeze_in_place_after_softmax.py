"""Attention weights get an extra axis in place."""
# expect: in-place
import torch
import torch.nn as nn
torch.manual_seed(0)

scorer = nn.Linear(4, 1)
items = torch.randn(3, 6, 4)
weights = scorer(items).squeeze(-1).softmax(-1)
weights.unsqueeze_(-1)  # <- cause
loss = (weights * items).sum(1).square().mean()
loss.backward()

# fix: ('x.unsqueeze(', 'weights.unsqueeze_', 'weights = weights.unsqueeze')
