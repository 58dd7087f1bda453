"""A reversal layer's backward is not its forward's derivative, on purpose."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -0.3 * grad


features, task, domain = nn.Linear(4, 6), nn.Linear(6, 3), nn.Linear(6, 2)
h = features(torch.randn(10, 4)).tanh()
loss = F.cross_entropy(task(h), torch.randint(3, (10,)))
loss = loss + F.cross_entropy(domain(Reverse.apply(h)), torch.randint(2, (10,)))
loss.backward()
