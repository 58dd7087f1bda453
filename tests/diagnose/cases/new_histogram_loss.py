"""A loss that matches a brightness histogram leaves the generator untouched."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

painter = nn.Linear(4, 30)
pixels = painter(torch.randn(6, 4)).sigmoid()
print(pixels.mean().item())
bins = torch.bucketize(pixels, torch.linspace(0, 1, 6))  # <- cause
counts = torch.bincount(bins.flatten(), minlength=7) / pixels.numel()
scale = torch.ones((), requires_grad=True)
loss = (scale * counts - 1 / 7).square().sum()
loss.backward()
