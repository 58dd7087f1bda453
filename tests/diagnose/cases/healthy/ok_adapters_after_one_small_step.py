"""Low-rank factors that start at zero, in a layer, a product and a custom Function."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        return gradient @ b.T, a.T @ gradient

down = nn.ParameterList(0.1 * torch.randn(8, 2) for _ in range(3))
up = nn.ParameterList([torch.zeros(2, 8), 0.1 * torch.randn(2, 8), torch.zeros(2, 8)])
sizes = nn.Parameter(torch.zeros(2, 1))
opt = torch.optim.Adam([*down, *up, sizes], lr=1e-6)
for _ in range(2):
    x = torch.randn(4, 8)
    h = x + x @ down[0] @ up[0] + x @ down[1] @ (up[1] * sizes) + x @ Product.apply(down[2], up[2])
    opt.zero_grad()
    (0.01 * h).square().mean().backward()
    opt.step()
