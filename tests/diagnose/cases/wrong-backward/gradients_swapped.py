"""A backward returns its two gradients in the wrong order."""
# expect: wrong-backward
import torch

torch.manual_seed(0)
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return grad * a, grad * b  # <- cause

a, b = torch.randn(4, requires_grad=True), torch.randn(4, requires_grad=True)
Product.apply(a, b).sum().backward()
