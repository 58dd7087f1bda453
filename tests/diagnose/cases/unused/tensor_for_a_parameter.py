"""A temperature is a plain tensor, which the optimizer never gets."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.heat = torch.ones(1, requires_grad=True)  # <- cause

    def forward(self, x):
        return self.body(x) / self.heat

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
net(torch.randn(3, 4)).square().mean().backward()
opt.step()

# fix: ('nn.Parameter', 'torch.ones(1, requires_grad=True)', 'nn.Parameter(torch.ones(1))')
