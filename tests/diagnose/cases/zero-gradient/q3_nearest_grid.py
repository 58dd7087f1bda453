"""The image gets a gradient from grid_sample and the grid gets only zeros."""
# expect: zero-gradient
import torch
import torch.nn.functional as F

torch.manual_seed(0)
image = torch.randn(1, 1, 5, 5, requires_grad=True)
grid = (torch.rand(1, 3, 3, 2) * 1.6 - 0.8).requires_grad_()
picked = F.grid_sample(image, grid, mode="nearest", align_corners=False)  # <- cause
loss = picked.square().sum()
loss.backward()

# fix: ('bilinear', 'nearest', 'bilinear')
