"""Leapfrog steps take the gradient of a log-density at new leaves."""
# expect: healthy
import torch

torch.manual_seed(0)
def gradient(position):
    position = position.detach().requires_grad_()
    energy = 0.5 * (position**2).sum() + position.cos().sum()
    return torch.autograd.grad(energy, position)[0]
position, momentum = torch.randn(3), torch.randn(3)
for _ in range(5):
    momentum = momentum - 0.1 * gradient(position)
    position = position + 0.1 * momentum
