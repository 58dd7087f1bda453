"""Layers that start at zero are still tiny after their first small step."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
stem, inner, last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
conv, norm = nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4)
nn.init.zeros_(last.weight)
nn.init.zeros_(norm.weight)
layers = nn.ModuleList([stem, inner, last, conv, norm])
opt = torch.optim.SGD(layers.parameters(), lr=1e-6)
for _ in range(2):
    h = stem(torch.randn(8, 4))
    h = h + last(inner(h).tanh()) + norm(conv(h))
    opt.zero_grad()
    h.square().mean().backward()
    opt.step()
