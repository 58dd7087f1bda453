"""A penalty over the state dict does not shrink the weights."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 2)
size = sum(w.square().sum() for w in net.state_dict().values())  # <- cause
loss = net(torch.randn(6, 4)).square().mean() + 0.1 * size
loss.backward()
