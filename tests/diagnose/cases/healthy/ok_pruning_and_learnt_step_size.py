"""Two surrogate gradients, and a Function that computes in float16."""
# expect: healthy
import torch

torch.manual_seed(0)
class Prune(torch.autograd.Function):
    @staticmethod
    def forward(ctx, w):
        return w * (w.abs() > 0.5)
    @staticmethod
    def backward(ctx, grad):
        return grad
class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, w, step):
        ctx.save_for_backward(w / step)
        return (w / step).round() * step
    @staticmethod
    def backward(ctx, grad):
        (ratio,) = ctx.saved_tensors
        return grad, (grad * (ratio.round() - ratio)).sum()
class HalfProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return (x.half() @ w.half()).float()
    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad @ w.T, x.T @ grad
w, x = torch.randn(8, 8, requires_grad=True), torch.randn(4, 8, requires_grad=True)
step = torch.tensor(0.3, requires_grad=True)
HalfProduct.apply(x, Prune.apply(w) + Quantise.apply(w, step)).square().mean().backward()
