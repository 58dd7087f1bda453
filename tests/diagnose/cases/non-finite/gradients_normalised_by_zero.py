"""A gradient of zero is divided by its own norm before the step."""
# expect: non-finite
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for weight in (0.0, 1.0, 1.0):
    opt.zero_grad()
    (net(torch.randn(3, 4)) * weight).sum().backward()
    for each in net.parameters():
        each.grad /= each.grad.norm()  # <- cause
    opt.step()

# fix: ('clamp_min(1e-12)', '.norm()', '.norm().clamp_min(1e-12)')
