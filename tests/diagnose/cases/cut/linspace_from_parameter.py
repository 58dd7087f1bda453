"""A learnable end point is given to arange."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
end, net = torch.tensor(2.0, requires_grad=True), nn.Linear(1, 1)
grid = torch.arange(0, end.item(), 0.3)  # <- cause
net(grid[:, None]).square().mean().backward()
