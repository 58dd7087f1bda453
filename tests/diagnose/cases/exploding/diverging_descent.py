"""The learning rate is too high."""
# expect: exploding
import torch
import torch.nn as nn

torch.manual_seed(0)
net, x = nn.Linear(3, 1), 5 * torch.randn(16, 3)
opt = torch.optim.SGD(net.parameters(), lr=1.0)  # <- cause
for _ in range(7):
    opt.zero_grad()
    net(x).square().mean().backward()
    opt.step()  # <- also

# fix: ('learning rate', 'lr=1.0', 'lr=0.001')
