"""Each term is divided by its own value as a number."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Linear(4, 2)
out = net(torch.randn(9, 4))
fit, sparse = (out - 1).square().mean(), out.abs().mean()
loss = fit / fit.item() + sparse / sparse.detach()
loss.backward()
