"""The weight penalty is in the printed loss, but the weights do not shrink."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(5, 2)
fit = F.mse_loss(net(torch.randn(8, 5)), torch.randn(8, 2))
print(fit.item())
size = sum(p.square().sum().item() for p in net.parameters())  # <- cause
loss = fit + 0.01 * size
loss.backward()
