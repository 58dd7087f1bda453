"""A residual network raises at backward about a tensor that is at the wrong version."""
# expect: in-place
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Unit(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.one = nn.Conv1d(width, width, 3, padding=1)
        self.two = nn.Conv1d(width, width, 3, padding=1)
        self.act = nn.ReLU(inplace=True)

    def forward(self, skip):
        h = self.one(skip)
        h *= 0.5
        h = self.act(h)
        h = self.act(self.two(h))
        h += skip  # <- cause
        return h


net = nn.Sequential(Unit(4), Unit(4))
trace = torch.randn(3, 4, 12)
loss = F.mse_loss(net(trace), trace.flip(-1))
loss.backward()

# fix: ('x = x + y', 'h += skip', 'h = h + skip')
