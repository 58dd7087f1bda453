"""Forbidden transitions hold minus infinity, and gradients stay finite."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

emit, moves = nn.Linear(3, 4), nn.Parameter(torch.randn(4, 4))
allowed = moves.masked_fill(torch.eye(4, dtype=torch.bool), float("-inf"))
scores = emit(torch.randn(30, 3))
alpha = scores[0]
for row in scores[1:]:
    alpha = (alpha[:, None] + allowed).logsumexp(0) + row
(alpha.logsumexp(0) - scores[:, 0].sum()).backward()
