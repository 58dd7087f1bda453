"""A residual branch begins with a gate of zero, which is learning."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

branch = nn.Sequential(nn.Linear(5, 9), nn.GELU(), nn.Linear(9, 5))
gate, head = nn.Parameter(torch.zeros(())), nn.Linear(5, 1)
x = torch.randn(12, 5)
loss = F.mse_loss(head(x + gate * branch(x)), x[:, :1])
loss.backward()
