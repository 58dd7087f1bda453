"""A model is only evaluated."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(4, 1).eval()
with torch.no_grad():
    loss = F.mse_loss(model(torch.randn(3, 4)), torch.ones(3, 1))

# verdict: inconclusive
