"""A learnable threshold only decides an if."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
threshold, net = torch.tensor(0.1, requires_grad=True), nn.Linear(3, 1)
out = net(torch.randn(5, 3)).mean()
if out > threshold:  # <- cause
    out = 2 * out
out.square().backward()

# fix: ('soft weight', 'if out > threshold:\n    out = 2 * out', 'out = out + torch.sigmoid(out - threshold) * out')
