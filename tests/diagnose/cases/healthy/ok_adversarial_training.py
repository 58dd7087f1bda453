"""An attack takes signs of input gradients, and the model trains on the detached result."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 3))
x, y = torch.rand(8, 6), torch.randint(3, (8,))
attacked = x.clone()
for _ in range(3):
    attacked.requires_grad_()
    (slope,) = torch.autograd.grad(F.cross_entropy(net(attacked), y), attacked)
    attacked = (attacked + 0.01 * slope.sign()).clamp(0, 1).detach()
loss = F.cross_entropy(net(attacked), y)
loss.backward()
