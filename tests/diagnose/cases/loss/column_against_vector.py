"""A regressor's column is compared with a flat target."""
# expect: loss
import torch
from torch import nn

torch.manual_seed(0)
net, x = nn.Linear(3, 1), torch.randn(12, 3)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = nn.MSELoss()(net(x), x.sum(1))  # <- cause
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('view_as', 'x.sum(1))', 'x.sum(1).view_as(net(x)))')
