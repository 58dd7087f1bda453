"""A logsumexp is shifted by its largest score, as a Python number."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
scores = nn.Linear(4, 3)(torch.randn(8, 4))
top = scores.max().item()
total = (scores - top).exp().sum(1).log() + top
(total - scores[:, 0]).mean().backward()
