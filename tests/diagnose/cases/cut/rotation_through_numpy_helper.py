"""Only the translation of a pose is fitted."""
# expect: cut
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Pose(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2))
        self.turn = nn.Parameter(torch.tensor([0.3]))
        self.log = []

    def matrix(self):
        a = self.turn.detach().numpy()[0]  # <- cause
        return np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]])

    def forward(self, points):
        rotation = self.matrix()
        self.log.append((self.turn.item(), self.shift.tolist()))
        return points @ torch.from_numpy(rotation).float().T + self.shift


pose = Pose()
optimizer = torch.optim.Adam(pose.parameters(), lr=0.05)
points = torch.randn(20, 2)
for _ in range(4):
    optimizer.zero_grad()
    loss = F.mse_loss(pose(points), points.flip(1))
    loss.backward()
    optimizer.step()
