"""A plain list hides two layers from the optimizer."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4), nn.Linear(4, 4)]  # <- cause
        self.out = nn.Linear(4, 1)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
        return self.out(x)

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
net(torch.randn(3, 4)).square().mean().backward()
opt.step()

# fix: ('nn.ModuleList', '[nn.Linear(4, 4), nn.Linear(4, 4)]', 'nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])')
