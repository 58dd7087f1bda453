"""An old optimizer is still in a variable, and takes no step."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
plain = torch.optim.SGD(net.parameters(), lr=0.1)
net = nn.Linear(4, 1)
adaptive = torch.optim.Adam(net.parameters())
net(torch.randn(4, 4)).square().mean().backward()
adaptive.step()
