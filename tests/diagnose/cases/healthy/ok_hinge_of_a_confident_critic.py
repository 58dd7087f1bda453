"""One side of a hinge loss is satisfied on the whole batch."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)
nn.init.constant_(net.weight, 1.0)
real, fake = torch.rand(8, 2) + 3, torch.rand(8, 2)
(-torch.min(net(real) - 1, torch.zeros(8, 1)).mean() + F.relu(1 + net(fake)).mean()).backward()
