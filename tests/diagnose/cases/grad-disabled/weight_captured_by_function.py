"""A custom Function reads a weight that it was not given, which then gets no gradient."""
# expect: grad-disabled
import torch
import torch.nn as nn
torch.manual_seed(0)

scale = torch.randn(5, requires_grad=True)


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * scale  # <- cause

    @staticmethod
    def backward(ctx, grad):
        return grad * scale.detach()


first = nn.Linear(3, 5)
loss = Scaled.apply(first(torch.randn(4, 3))).square().mean()  # <- also
loss.backward()
