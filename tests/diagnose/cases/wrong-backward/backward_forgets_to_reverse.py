"""A custom running sum reuses its forward formula as its backward."""
# expect: wrong-backward
import torch
torch.manual_seed(0)


class RunningSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.cumsum(-1)

    @staticmethod
    def backward(ctx, grad):
        return grad.cumsum(-1)  # <- cause


steps = torch.randn(2, 6, requires_grad=True)
loss = RunningSum.apply(steps).square().mean()
loss.backward()
