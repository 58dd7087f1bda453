"""nll_loss gets probabilities in place of their logarithms."""
# expect: loss
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(5, 4), nn.Softmax(1))  # <- cause
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = F.nll_loss(net(torch.randn(6, 5)), torch.randint(4, (6,)))
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('log_softmax', 'nn.Softmax', 'nn.LogSoftmax')
