"""A learnable temperature is read through data."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.heat = nn.Linear(4, 3), nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.out(x) / self.heat.data  # <- cause

head = Head()
F.cross_entropy(head(torch.randn(6, 4)), torch.randint(3, (6,))).backward()
