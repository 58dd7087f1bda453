"""A network whose weights all start at zero only learns its last bias."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
first, second = nn.Linear(4, 6), nn.Linear(6, 2)
for p in (*first.parameters(), *second.parameters()):
    nn.init.zeros_(p)  # <- cause
loss = F.mse_loss(second(first(torch.randn(8, 4)).tanh()), torch.randn(8, 2))
loss.backward()
