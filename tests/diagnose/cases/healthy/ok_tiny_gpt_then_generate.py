"""A causal language model takes a step and then samples text."""
# expect: healthy
import math
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.proj = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.register_buffer("mask", torch.tril(torch.ones(16, 16)))
    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).split(8, dim=2)
        scores = (q @ k.transpose(-2, -1)) / math.sqrt(8)
        scores = scores.masked_fill(self.mask[: x.size(1), : x.size(1)] == 0, float("-inf"))
        return x + self.proj(scores.softmax(-1) @ v)
class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(8, 11, bias=False)
        self.tokens.weight = self.head.weight
    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions(torch.arange(ids.size(1)))))
model = GPT()
ids = torch.randint(11, (2, 7))
loss = F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
loss.backward()
context = ids[:1, :1]
for _ in range(4):
    context = torch.cat([context, torch.multinomial(model(context)[:, -1].softmax(-1), 1)], 1)
