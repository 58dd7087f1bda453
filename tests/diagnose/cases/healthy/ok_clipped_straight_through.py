"""A quantiser passes the gradient straight through inside its range."""
# expect: healthy
import torch

torch.manual_seed(0)
class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x.clamp(-1, 1) * 4).round() / 4

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() < 1)

w = torch.randn(12, requires_grad=True)
(Quantise.apply(w) - 0.3).square().sum().backward()
