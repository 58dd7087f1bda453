"""A norm's weight is zero and frozen, so its branch never opens."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
stem, conv, norm = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4)
nn.init.zeros_(norm.weight).requires_grad_(False)  # <- cause
h = stem(torch.randn(4, 3, 8, 8))
(h + norm(conv(h))).square().mean().backward()  # <- also

# reason: by `norm.weight`, which is all zeros
