"""An adapter is attached, but a flag that is never set keeps it out of the path."""
# expect: unused
import torch
import torch.nn as nn
torch.manual_seed(0)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(5, 5)
        self.adapter = nn.Sequential(nn.Linear(5, 2), nn.Linear(2, 5))  # <- also
        self.enabled = False  # <- cause

    def forward(self, x):
        return self.base(x) + self.adapter(x) if self.enabled else self.base(x)  # <- also


net = Adapted()
optimizer = torch.optim.SGD(net.adapter.parameters(), lr=0.1)
net(torch.randn(4, 5)).square().mean().backward()
optimizer.step()
