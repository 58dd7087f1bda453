"""The learnable radius has a gradient of exactly zero from the very first step."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)


class Ball(nn.Module):
    def __init__(self):
        super().__init__()
        self.points = nn.Embedding(10, 3)
        self.radius = nn.Parameter(torch.tensor(0.02))

    def forward(self, ids):
        direction = self.points(ids)
        length = direction.norm(dim=1, keepdim=True).clamp(min=1e-6)
        radius = self.radius.clamp(0.05, 0.95)  # <- cause
        return radius * direction / length


ball = Ball()
left, right = torch.arange(5), torch.arange(5, 10)
gap = (ball(left) - ball(right)).norm(dim=1)
loss = (gap - torch.rand(5)).square().mean()
loss.backward()

# reason: `clamp` is flat for every input that matters here (its input
# fix: ('sigmoid', '.clamp(0.05, 0.95)', '.sigmoid() * 0.9 + 0.05')
