"""A Dice term is added to the cross-entropy and has no effect on training."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


def dice(probability, truth):
    mask = torch.where(probability > 0.5, 1.0, 0.0)  # <- cause
    return 1 - (2 * (mask * truth).sum() + 1) / (mask.sum() + truth.sum() + 1)


net = nn.Conv2d(1, 1, 3, padding=1)
scan = torch.randn(2, 1, 8, 8)
truth = (scan > 0).float()
probability = net(scan).sigmoid()
pixel_accuracy = ((probability > 0.5) == truth).float().mean().item()
loss = F.binary_cross_entropy(probability, truth) + dice(probability, truth)
loss.backward()
