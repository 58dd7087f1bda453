"""A learned code is repeated over the batch and then normalised over it."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

code = nn.Parameter(torch.randn(1, 5))
norm, head = nn.BatchNorm1d(5), nn.Linear(5, 2)
h = norm(code.expand(8, 5))  # <- cause
loss = F.mse_loss(head(h), torch.randn(8, 2))
loss.backward()

# reason: normalises values that are all equal
