"""A model keeps the inputs that it differentiates by."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.points = torch.rand(5, 4, requires_grad=True)

    def forward(self, x):
        self.given = x.requires_grad_()
        u = self.body(self.points).tanh()
        (slope,) = torch.autograd.grad(u.sum(), self.points, create_graph=True)
        return torch.cat([slope, self.body(x)])

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
net(torch.randn(3, 4)).square().mean().backward()
opt.step()
