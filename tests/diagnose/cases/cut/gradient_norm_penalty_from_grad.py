"""A penalty on the parameters' gradients is built from .grad and pulls on nothing."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
x, y = torch.randn(10, 4), torch.randn(10, 1)
fit = F.mse_loss(net(x), y)
fit.backward(retain_graph=True)  # <- cause
flatness = sum(p.grad.square().sum() for p in net.parameters())  # <- also
net.zero_grad()
loss = fit + 0.1 * flatness
loss.backward()
