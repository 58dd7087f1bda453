"""Attention with a key bias, a causal mask, small weights and a layer scale."""
# expect: healthy
import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.q, self.k, self.v, self.o = (nn.Linear(16, 16) for _ in range(4))
        self.gain = nn.Parameter(torch.full((16,), 1e-6))
        for layer in (self.q, self.k, self.v, self.o):
            nn.init.normal_(layer.weight, std=0.02)

    def forward(self, x):
        h = self.norm(x)
        scores = self.q(h) @ self.k(h).mT / math.sqrt(h.shape[-1] + 1)
        scores = scores.masked_fill(torch.ones(6, 6).triu(1).bool(), float("-inf"))
        scores = scores - scores.amax(-1, keepdim=True).detach()
        return x + self.gain * self.o(scores.softmax(-1) @ self.v(h))

net = nn.Sequential(Attention(), Attention(), nn.Linear(16, 3))
loss = F.cross_entropy(net(torch.randn(4, 6, 16)).mean(1), torch.randint(3, (4,)))
loss.backward()
