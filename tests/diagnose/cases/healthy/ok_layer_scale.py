"""Each branch starts nearly closed, by a learnt scale of 1e-6 for each channel."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
stem = nn.Conv2d(3, 4, 3)
convs = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(3))
scales = nn.ParameterList(torch.full(shape, 1e-6) for shape in [(4,), (4, 1, 1), ()])
h = stem(torch.randn(4, 3, 8, 8))
for conv, scale in zip(convs, scales):
    h = h + conv(h).mul(scale.reshape(1, -1, 1, 1))
h.square().mean().backward()
