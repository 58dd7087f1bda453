"""Each block has a loss of its own and passes a detached result on."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

blocks = nn.ModuleList(nn.Sequential(nn.Linear(5, 5), nn.Tanh()) for _ in range(3))
heads = nn.ModuleList(nn.Linear(5, 2) for _ in range(3))
h, y = torch.randn(8, 5), torch.randint(2, (8,))
for block, head in zip(blocks, heads):
    out = block(h)
    F.cross_entropy(head(out), y).backward()
    h = out.detach()
