"""Batch losses are added up as numbers, and one backward at the end trains nothing."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

model = nn.Linear(3, 1)
total = 0.0
for _ in range(4):
    x = torch.randn(5, 3)
    batch_loss = F.mse_loss(model(x), x[:, :1])
    total += batch_loss.item()  # <- cause
loss = torch.tensor(total / 4, requires_grad=True)  # <- also
loss.backward()
