"""A gradient penalty goes through a backward that is marked as final."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]

w, x = nn.Parameter(torch.randn(3)), torch.randn(3, requires_grad=True)
y = Square.apply(x) * w  # <- cause
(slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
slope.square().sum().backward()

# fix: ('Remove', '    @torch.autograd.function.once_differentiable\n', '')
