"""Attention weights pool the scores that go into cross-entropy."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
score, att = nn.Linear(6, 3), nn.Linear(6, 1, bias=False)
opt = torch.optim.Adam([*score.parameters(), *att.parameters()])
for _ in range(3):
    x = torch.randn(8, 5, 6)
    loss = F.cross_entropy((att(x).softmax(1) * score(x)).sum(1), torch.randint(3, (8,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
