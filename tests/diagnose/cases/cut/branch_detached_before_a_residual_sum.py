"""An adapter's result is detached and added to the trunk's."""
# expect: cut
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.adapter = nn.Linear(4, 2), nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))

    def forward(self, x):
        return self.trunk(x) + self.adapter(x).detach()  # <- cause


F.mse_loss(Net()(torch.randn(5, 4)), torch.randn(5, 2)).backward()
