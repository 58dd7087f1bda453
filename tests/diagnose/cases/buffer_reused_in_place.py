"""A mask is updated in place after each use."""
# expect: in-place
import torch
import torch.nn as nn

torch.manual_seed(0)
net, seen = nn.Linear(3, 4), torch.zeros(4, dtype=torch.bool)
loss = 0
for step in range(3):
    loss = loss + net(torch.randn(3)).masked_fill(seen, 0).sum()
    seen[step] = True  # <- cause
loss.backward()
