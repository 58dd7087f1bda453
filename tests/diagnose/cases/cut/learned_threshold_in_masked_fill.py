"""A pruning threshold is a parameter, and its grad stays None."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Pruned(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.threshold = nn.Parameter(torch.tensor(0.1))

    def forward(self, x):
        small = self.weight.abs() < self.threshold  # <- cause
        return F.linear(x, self.weight.masked_fill(small, 0), self.bias)


net = nn.Sequential(Pruned(6, 6), nn.ReLU(), nn.Linear(6, 2))
labels = torch.randint(2, (9,))
logits = net(torch.randn(9, 6))
correct = (logits.argmax(1) == labels).sum()
F.cross_entropy(logits, labels).backward()

# reason: A comparison turns
