"""A derived weight is computed once and used on every step."""
# expect: freed-graph
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Cosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw = nn.Parameter(torch.randn(3, 4))
        self.unit = F.normalize(self.raw, dim=1)  # <- cause
    def forward(self, x):
        return x @ self.unit.T
model = Cosine()
for _ in range(2):
    F.cross_entropy(model(torch.randn(5, 4)), torch.randint(3, (5,))).backward()
