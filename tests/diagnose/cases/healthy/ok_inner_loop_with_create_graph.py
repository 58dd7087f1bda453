"""Three differentiable inner steps lead to one outer loss."""
# expect: healthy
import torch
import torch.nn.functional as F
torch.manual_seed(0)

start = torch.randn(3, requires_grad=True)
x, y = torch.randn(2, 8, 3), torch.randn(2, 8)
weights = start
for _ in range(3):
    (slope,) = torch.autograd.grad(F.mse_loss(x[0] @ weights, y[0]), weights, create_graph=True)
    weights = weights - 0.1 * slope
loss = F.mse_loss(x[1] @ weights, y[1])
loss.backward()
