"""A count of the weights that are not zero never makes them sparse."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(5, 1)
count = net.weight.sign().abs().sum()  # <- cause
loss = net(torch.randn(8, 5)).square().mean() + 0.1 * count
loss.backward()

# fix: ('(step(x) - x).detach()', 'net.weight.sign()', '(net.weight + (net.weight.sign() - net.weight).detach())')
