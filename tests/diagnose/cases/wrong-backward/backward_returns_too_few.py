"""A backward forgets the None for a number."""
# expect: wrong-backward
import torch
import torch.nn as nn

torch.manual_seed(0)
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor  # <- cause

Scale.apply(torch.randn(3, requires_grad=True), 2.0).sum().backward()

# fix: ('None', '* ctx.factor', '* ctx.factor, None')
