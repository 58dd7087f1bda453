"""A custom look-up assigns its gradient where it should add."""
# expect: wrong-backward
import torch
torch.manual_seed(0)


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, ids):
        ctx.ids, ctx.rows = ids, len(table)
        return table[ids]

    @staticmethod
    def backward(ctx, grad):
        result = grad.new_zeros(ctx.rows, grad.shape[1])
        result[ctx.ids] = grad  # <- cause
        return result, None  # <- also


table = torch.randn(4, 3, requires_grad=True)
Lookup.apply(table, torch.tensor([0, 2, 2, 1, 2])).square().sum().backward()
