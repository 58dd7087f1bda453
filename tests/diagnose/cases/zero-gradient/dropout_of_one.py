"""The keep probability is given as the drop probability."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(
    nn.Linear(4, 4),
    nn.Dropout(1.0),  # <- cause
    nn.Linear(4, 2),
)
F.mse_loss(net(torch.randn(5, 4)), torch.ones(5, 2)).backward()
