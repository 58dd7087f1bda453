"""A Function that triples a slice in place says that it doubles it."""
# expect: wrong-backward
import torch
import torch.nn as nn

torch.manual_seed(0)
class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient  # <- cause

y = torch.randn(4, requires_grad=True) + 1
Triple.apply(y[1:])
y.square().sum().backward()
