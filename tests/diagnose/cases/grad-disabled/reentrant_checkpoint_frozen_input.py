"""With the embedding frozen and checkpointing on, only the last layer receives gradients."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch._dynamo  # torch would otherwise load this on first use, which takes seconds
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lookup = nn.Embedding(25, 8).requires_grad_(False)
        self.block = nn.Sequential(nn.Linear(8, 8), nn.GELU())
        self.tags = nn.Linear(8, 4)

    def forward(self, ids):
        h = self.lookup(ids)
        h = checkpoint(self.block, h, use_reentrant=True)  # <- cause
        return self.tags(h)


model = Tagger()
ids, tags = torch.randint(25, (18,)), torch.randint(4, (18,))
loss = F.cross_entropy(model(ids), tags)
loss.backward()

# fix: ('use_reentrant=False', '=True', '=False')
