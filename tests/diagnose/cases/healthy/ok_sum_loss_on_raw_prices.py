"""Unscaled targets give large gradients, and a tiny rate copes."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
area = torch.rand(200, 1) * 3000
price = 200 * area + 50_000
model = nn.Linear(1, 1)
F.mse_loss(model(area), price).backward()
