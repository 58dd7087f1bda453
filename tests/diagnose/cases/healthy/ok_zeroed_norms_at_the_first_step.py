"""The last norm of a branch starts with a zero weight, beside its zero mean and bias."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
stem = nn.Conv2d(3, 4, 3)
branches = nn.ModuleList(
    nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), norm)
    for norm in (nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval(), nn.GroupNorm(2, 4)))
h = stem(torch.randn(4, 3, 8, 8))
for branch in branches:
    nn.init.zeros_(branch[1].weight)
    h = h + branch(h)
h.square().mean().backward()
