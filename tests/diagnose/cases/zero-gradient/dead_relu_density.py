"""With some seeds the rendering is blank and every gradient in the model is zero."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU())
        self.opacity = nn.Linear(16, 1)
        self.colour = nn.Linear(16, 3)

    def forward(self, xyz):
        h = self.trunk(xyz)
        density = F.relu(self.opacity(h)).squeeze(-1)  # <- cause
        return density, self.colour(h).sigmoid()


def render(density, colour, step=0.25):
    depth = density * step
    reached = torch.exp(depth - depth.cumsum(-1))
    share = reached * (1 - torch.exp(-depth))
    return (share[..., None] * colour).sum(-2)


field = Field()
samples = torch.rand(10, 6, 3)
loss = F.mse_loss(render(*field(samples)), torch.rand(10, 3))
loss.backward()

# fix: ('softplus', 'F.relu(', 'F.softplus(')
