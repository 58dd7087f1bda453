"""A teacher's detached output is subtracted, spelled as the sum with its negative."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
student, teacher, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(8, 4)
target = teacher(x).detach()
(student(x) + (-target)).square().mean().backward()

# verdict: inconclusive
