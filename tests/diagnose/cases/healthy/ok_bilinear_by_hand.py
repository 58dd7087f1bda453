"""Cells are found with floor and long, and the fractions carry the gradient."""
# expect: healthy
import torch
torch.manual_seed(0)

table = torch.rand(12, requires_grad=True)
where = (10 * torch.rand(7)).requires_grad_()
left = where.floor()
share, cell = where - left, left.long()
((1 - share) * table[cell] + share * table[cell + 1] - 0.5).square().sum().backward()
