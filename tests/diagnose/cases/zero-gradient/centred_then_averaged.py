"""Standardised scores are averaged."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
score = net(torch.randn(9, 4))
score = (score - score.mean()) / score.std()  # <- cause
loss = -score.mean()  # <- also
loss.backward()
