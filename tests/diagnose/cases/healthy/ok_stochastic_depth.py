"""On a batch of one, random masks drop some branches whole."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
masks = [
    lambda: torch.empty(1, 1).bernoulli_(0.3) / 0.3,
    lambda: (0.3 + torch.rand(1, 1)).floor_(),
    lambda: (torch.rand(1, 1) > 0.7).float(),
]
stem, blocks = nn.Linear(4, 4), nn.ModuleList(nn.Linear(4, 4) for _ in range(12))
h = stem(torch.randn(1, 4))
for block, mask in zip(blocks, masks * 4):
    h = h + block(h) * mask()
h.square().mean().backward()

# verdict: inconclusive
