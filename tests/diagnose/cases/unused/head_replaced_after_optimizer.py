"""The optimizer holds a head that is no longer used."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 9))  # <- also
opt = torch.optim.SGD(net.parameters(), lr=0.1)
net[1] = nn.Linear(4, 2)  # <- cause
net(torch.randn(5, 4)).square().mean().backward()
opt.step()

# reason: and not `net.1.weight` and `net.1.bias`
