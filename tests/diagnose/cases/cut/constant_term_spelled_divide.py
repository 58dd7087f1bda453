"""A detached penalty is averaged in through an alias of division."""
# expect: cut
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
fit = net(torch.randn(8, 4)).square().mean()
penalty = net.weight.abs().sum().detach()  # <- cause
torch.divide(fit + penalty, 2).backward()

# reason: the loss term `penalty` is a constant
