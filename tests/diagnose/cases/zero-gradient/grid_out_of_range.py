"""Pixel coordinates are given to grid_sample."""
# expect: zero-gradient
import torch
import torch.nn.functional as F

torch.manual_seed(0)
shift = torch.zeros(2, requires_grad=True)
grid = 3 + 5 * torch.rand(1, 4, 4, 2) + shift  # <- cause
out = F.grid_sample(torch.rand(1, 1, 8, 8), grid, align_corners=False)  # <- also
F.mse_loss(out, torch.ones_like(out)).backward()

# reason: outside the image
# fix: ('-1 to 1', '3 + 5 * torch', 'torch')
