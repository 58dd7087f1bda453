"""The layers before a binary activation never change."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

first, second = nn.Linear(6, 9), nn.Linear(9, 2)
bits = torch.sign(first(torch.randn(12, 6)))  # <- cause
loss = F.cross_entropy(second(bits), torch.randint(2, (12,)))
loss.backward()
