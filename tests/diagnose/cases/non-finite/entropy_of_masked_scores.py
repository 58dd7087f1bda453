"""A probability of zero is multiplied by its logarithm."""
# expect: non-finite
import torch
import torch.nn as nn

torch.manual_seed(0)
scores = nn.Linear(4, 3)(torch.randn(8, 4))
scores = scores.masked_fill(torch.tensor([True, False, False]), float("-inf"))
(scores.softmax(1) * scores.log_softmax(1)).sum().backward()  # <- cause

# fix: ('-1e9', 'float("-inf")', '-1e9')
