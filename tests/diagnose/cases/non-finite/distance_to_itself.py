"""The diagonal of a distance matrix gives NaN gradients."""
# expect: non-finite
import torch

torch.manual_seed(0)
points = torch.randn(5, 2, requires_grad=True)
squares = (points[:, None] - points).square().sum(-1)
loss = squares.sqrt().mean()  # <- cause
loss.backward()

# fix: ('clamp_min(1e-12).sqrt()', 'squares.sqrt()', 'squares.clamp_min(1e-12).sqrt()')
