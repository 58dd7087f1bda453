"""A parameter is cast after it was made, and is missing from the model."""
# expect: non-leaf
import torch
import torch.nn as nn

torch.manual_seed(0)
class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3).double()
        self.gain = nn.Parameter(torch.ones(3)).double()  # <- cause

    def forward(self, x):
        return self.gain * self.layer(x)

net = Scale()
net(torch.randn(4, 3).double()).square().mean().backward()
