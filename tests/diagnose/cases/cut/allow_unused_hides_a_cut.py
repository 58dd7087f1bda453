"""`allow_unused` turns an error into a None."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net, x = nn.Linear(1, 1), torch.rand(8, 1, requires_grad=True)
u = net(x.detach())  # <- cause
(slope,) = torch.autograd.grad(u.sum(), x, allow_unused=True)
