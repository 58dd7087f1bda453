"""A second log_softmax changes nothing."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(5, 4), nn.LogSoftmax(1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = F.cross_entropy(net(torch.randn(6, 5)), torch.randint(4, (6,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
