"""A dummy batch finds the width of the first dense layer."""
# expect: healthy
import math
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten())
        width = int(np.prod(self.features(torch.zeros(1, 1, 6, 6)).size()))
        self.head = nn.Linear(width, 2)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                m.weight.data.normal_(0, math.sqrt(2 / 18))
                m.bias.data.zero_()
    def forward(self, x):
        return self.head(self.features(x))
net = Net()
F.cross_entropy(net(torch.randn(4, 1, 6, 6)), torch.tensor([0, 1, 1, 0])).backward()
