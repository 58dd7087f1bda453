"""A helper stacks copies of one block."""
# expect: healthy
import copy

import torch
import torch.nn as nn

torch.manual_seed(0)


def clones(module, count):
    return nn.Sequential(*[copy.deepcopy(module) for _ in range(count)])


block = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
net = clones(block, 3)
net(torch.randn(2, 8)).square().mean().backward()
