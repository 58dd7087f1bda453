"""A norm over one feature removes the signal."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 1), nn.LayerNorm(1))  # <- cause
F.mse_loss(net(torch.randn(5, 4)), torch.randn(5, 1)).backward()

# reason: normalises values that are all equal
