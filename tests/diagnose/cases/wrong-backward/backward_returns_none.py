"""A backward returns None for a trainable input."""
# expect: wrong-backward
import torch

torch.manual_seed(0)
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(gain)
        return x * gain

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None  # <- cause

x, gain = torch.randn(4, requires_grad=True), torch.tensor(2.0, requires_grad=True)
Scale.apply(x, gain).sum().backward()
