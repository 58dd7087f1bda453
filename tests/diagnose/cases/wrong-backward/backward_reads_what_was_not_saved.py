"""A backward unpacks a tensor that its forward did not save."""
# expect: wrong-backward
import torch
import torch.nn as nn

torch.manual_seed(0)
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors  # <- cause
        return 2 * x * gradient

Square.apply(torch.randn(3, requires_grad=True)).sum().backward()
