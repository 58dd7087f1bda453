"""A piecewise activation gives the right values but NaN gradients for large inputs."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Rate(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw = nn.Linear(2, 3)

    @staticmethod
    def positive(z):
        small = torch.log1p(z.exp())  # <- cause
        return torch.where(z > 15, z, small)

    def forward(self, counts):
        counts = torch.where(counts < 0, 0.0, counts)
        return self.positive(self.raw(counts))


net = Rate()
counts = torch.tensor([[3.0, 1.0], [-1.0, 6.0], [12.0, 900.0], [4.0, 2.0]])
loss = F.l1_loss(net(counts), torch.rand(4, 3))
loss.backward()

# reason: `where` leaves that out
# fix: ('clamp(max=', 'z.exp()', 'z.clamp(max=15).exp()')
