"""A fused loss forgets to divide its gradient by the count."""
# expect: wrong-backward
import torch
import torch.nn as nn
torch.manual_seed(0)


class FusedError(torch.autograd.Function):
    @staticmethod
    def forward(guess, target):
        return (guess - target).square().mean()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        guess, target = ctx.saved_tensors
        slope = 2 * (guess - target)  # <- cause
        return grad * slope, None  # <- also


net = nn.Linear(4, 3)
FusedError.apply(net(torch.randn(8, 4)), torch.randn(8, 3)).backward()
