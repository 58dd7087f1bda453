"""A copy is adapted, and the original is moved towards it."""
# expect: healthy
import copy

import torch
import torch.nn as nn

torch.manual_seed(0)
meta = nn.Linear(3, 1)
learner = copy.deepcopy(meta)
opt = torch.optim.SGD(learner.parameters(), lr=0.1)
learner(torch.randn(6, 3)).square().mean().backward()
opt.step()
with torch.no_grad():
    for mine, theirs in zip(meta.parameters(), learner.parameters()):
        mine.lerp_(theirs, 0.1)
