"""A decoder's raw output is gamma-corrected."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
decoder = nn.Conv2d(2, 3, 1)
def to_srgb(linear):
    return torch.where(linear < 0.0031, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)  # <- cause
F.mse_loss(to_srgb(decoder(torch.randn(1, 2, 4, 4))), torch.rand(1, 3, 4, 4)).backward()
