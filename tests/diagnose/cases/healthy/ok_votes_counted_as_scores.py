"""Sums of many sigmoids serve as scores."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model, bias = nn.Linear(6, 5), nn.Parameter(torch.zeros(5))
opt = torch.optim.Adam([*model.parameters(), bias])
for _ in range(3):
    loss = F.cross_entropy(model(torch.randn(8, 40, 6)).sigmoid().sum(1) + bias, torch.randint(5, (8,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
