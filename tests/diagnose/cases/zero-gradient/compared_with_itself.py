"""The target is an alias of the prediction."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 4)
out = net(torch.randn(5, 4))
target = out
loss = F.mse_loss(out, target.detach())  # <- cause
loss.backward()

# reason: two inputs of `mse_loss` are equal
