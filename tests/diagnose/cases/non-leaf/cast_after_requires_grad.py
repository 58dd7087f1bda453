"""A tensor made with requires_grad=True and cast to double has no grad."""
# expect: non-leaf
import torch
torch.manual_seed(0)

points = torch.randn(7, 2, requires_grad=True).double()  # <- cause
loss = torch.pdist(points).reciprocal().sum()
loss.backward()
points.data -= 0.1 * points.grad
