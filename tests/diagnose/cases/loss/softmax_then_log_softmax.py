"""A softmax layer is followed by log_softmax and nll_loss."""
# expect: loss
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(5, 4), nn.Softmax(-1))  # <- cause
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = F.nll_loss(F.log_softmax(net(torch.randn(3, 7, 5)).flatten(0, 1), 1), torch.randint(4, (21,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
