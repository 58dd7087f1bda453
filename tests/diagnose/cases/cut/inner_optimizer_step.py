"""A learnable rate is applied to the weights in place."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
rate, net = torch.tensor(0.1, requires_grad=True), nn.Linear(3, 1)
x, y = torch.randn(8, 3), torch.randn(8, 1)
slopes = torch.autograd.grad(F.mse_loss(net(x), y), list(net.parameters()), create_graph=True)
for p, slope in zip(net.parameters(), slopes):
    p.data -= rate * slope  # <- cause
F.mse_loss(net(x), y).backward()
