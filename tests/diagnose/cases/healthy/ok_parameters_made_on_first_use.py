"""A lazy parameter starts from a computed value, and gets an optimizer of its own."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        start = torch.ones(4, requires_grad=True)
        self.scale = nn.Parameter(start.exp())
        return x * self.scale + self.bias

net = Lazy()
net(torch.randn(3, 4)).square().mean().backward()
for each in net.parameters():
    torch.optim.SGD([each], lr=0.1).step()
