"""The original is moved towards its adapted copy by an optimizer."""
# expect: healthy
import copy
import torch
import torch.nn as nn

torch.manual_seed(0)
meta = nn.Linear(4, 1)
outer = torch.optim.SGD(meta.parameters(), lr=0.1)
learner = copy.deepcopy(meta)
inner = torch.optim.SGD(learner.parameters(), lr=0.1)
learner(torch.randn(8, 4)).square().mean().backward()
inner.step()
for mine, theirs in zip(meta.parameters(), learner.parameters()):
    mine.grad = mine.data - theirs.data
outer.step()
