"""A binary classifier with one output has a loss of zero from the start."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Linear(5, 1)  # <- also
labels = (torch.rand(9, 1) > 0.5).float()
loss = F.cross_entropy(net(torch.randn(9, 5)), labels)  # <- cause
loss.backward()
