"""Experts that no token of this batch chose get no gradient."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 8)
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(8))

    def forward(self, x, skip_empty):
        share, who = self.router(x).softmax(-1).max(-1)
        out = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            chosen = who == index
            if not skip_empty or chosen.any():
                out[chosen] = share[chosen, None] * expert(x[chosen])
        return out

first, second = Experts(), Experts()
second(first(torch.randn(3, 4), True), False).square().mean().backward()

# verdict: inconclusive
