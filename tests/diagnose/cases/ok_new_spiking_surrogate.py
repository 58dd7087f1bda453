"""A step function has a smooth stand-in for its backward."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, potential):
        ctx.save_for_backward(potential)
        return (potential > 0).float()

    @staticmethod
    def backward(ctx, grad):
        return grad / (1 + 5 * ctx.saved_tensors[0].abs()) ** 2


first, second = nn.Linear(5, 9), nn.Linear(9, 2)
loss = F.cross_entropy(second(Spike.apply(first(torch.randn(8, 5)))), torch.randint(2, (8,)))
loss.backward()
