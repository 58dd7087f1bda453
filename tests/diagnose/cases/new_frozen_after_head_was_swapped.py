"""The whole model is frozen after the new head was attached."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 10))
net[2] = nn.Linear(8, 3)
for parameter in net.parameters():
    parameter.requires_grad = False  # <- cause
loss = F.cross_entropy(net(torch.randn(5, 6)), torch.randint(3, (5,)))
loss.backward()
