"""The loss accumulates over steps and the second backward raises."""
# expect: freed-graph
import torch
import torch.nn as nn

torch.manual_seed(0)
net, total = nn.Linear(3, 1), 0
for _ in range(3):
    loss = net(torch.randn(4, 3)).square().mean()
    total = total + loss  # <- cause
    total.backward()
