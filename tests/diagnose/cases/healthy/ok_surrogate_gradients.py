"""A spike with a surrogate gradient, and a gradient reversal."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v > 0).float()

    @staticmethod
    def backward(ctx, grad):
        return grad / (1 + ctx.saved_tensors[0].abs()) ** 2

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -0.3 * grad

first, second = nn.Linear(4, 6), nn.Linear(6, 2)
second(Reverse.apply(Spike.apply(first(torch.randn(8, 4))))).square().mean().backward()
