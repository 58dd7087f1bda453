"""The optimizer keeps the originals of a model that was copied."""
# expect: unused
import copy

import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
net = copy.deepcopy(net)  # <- cause
net(torch.randn(8, 4)).square().mean().backward()
opt.step()

# fix: ('Make the optimizer after', 'deepcopy(net)', 'deepcopy(net)\nopt = torch.optim.SGD(net.parameters(), lr=0.1)')
