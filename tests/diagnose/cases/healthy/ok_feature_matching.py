"""Pixels are optimised against a frozen network's features of a fixed picture."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).requires_grad_(False)
reference = net(torch.rand(1, 1, 9, 9)).detach()
picture = torch.rand(1, 1, 9, 9, requires_grad=True)
optimizer = torch.optim.LBFGS([picture], max_iter=3)


def closure():
    optimizer.zero_grad()
    loss = F.mse_loss(net(picture), reference)
    loss.backward()
    return loss


optimizer.step(closure)
