"""A class activation map reads the gradient of a feature map."""
# expect: non-leaf
import torch
import torch.nn as nn
torch.manual_seed(0)

conv, head = nn.Conv2d(1, 3, 3), nn.Linear(3, 2)
maps = conv(torch.randn(1, 1, 6, 6)).relu()  # <- cause
head(maps.mean((2, 3)))[0, 1].backward()
importance = maps.grad.mean((2, 3))

# fix: ('retain_grad', '\nhead(', '\nmaps.retain_grad()\nhead(')
