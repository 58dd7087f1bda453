"""A learnable slope is given where a number is expected."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
slope, net = torch.tensor(0.2, requires_grad=True), nn.Linear(3, 3)
out = F.leaky_relu(net(torch.randn(5, 3)), float(slope))  # <- cause
out.square().mean().backward()
