"""A running mean is updated from live activations."""
# expect: freed-graph
import torch
import torch.nn as nn
torch.manual_seed(0)


class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, h):
        self.mean = 0.9 * self.mean + 0.1 * h.mean(0)  # <- cause
        return h - self.mean


net = nn.Sequential(nn.Linear(3, 4), Centre(), nn.Linear(4, 1))
for _ in range(2):
    net(torch.randn(6, 3)).square().mean().backward()
