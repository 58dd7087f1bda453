"""The backward passes everything on."""
# expect: wrong-backward
import torch

torch.manual_seed(0)
class Rectifier(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * (x > 0)
    @staticmethod
    def backward(ctx, grad):
        return grad  # <- cause
Rectifier.apply(torch.randn(8, 8, requires_grad=True)).sum().backward()
