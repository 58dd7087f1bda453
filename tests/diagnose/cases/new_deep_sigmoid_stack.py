"""The first layers of a deep sigmoid network barely move."""
# expect: vanishing
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(20))  # <- also
h = torch.randn(16, 8)
for layer in layers:  # <- also
    h = torch.sigmoid(layer(h))  # <- cause
loss = F.mse_loss(h, torch.rand(16, 8))
loss.backward()
