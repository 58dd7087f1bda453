"""A hand-written update decays the weights and keeps a velocity."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
velocities = [torch.zeros_like(p) for p in net.parameters()]
for step in range(4):
    F.mse_loss(net(x), y).backward()
    with torch.no_grad():
        for p, velocity in zip(net.parameters(), velocities):
            p.mul_(0.999)
            p -= 0.05 * velocity.mul_(0.9).add_(p.grad)
            p -= 0.01 * p.grad
            p.grad.zero_()
