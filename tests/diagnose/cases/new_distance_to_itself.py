"""Pairwise distances include the diagonal, and the gradient is NaN."""
# expect: non-finite
import torch
torch.manual_seed(0)

points = torch.randn(6, 3, requires_grad=True)
squared = (points[:, None] - points).square().sum(-1)
distance = squared.sqrt()  # <- cause
loss = (distance - 1).square().mean()
loss.backward()
