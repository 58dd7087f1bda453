"""Two of the three style-conditioned norms of a shape decoder never train."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class StyleNorm(nn.Module):
    def __init__(self, width, style):
        super().__init__()
        self.affine = nn.Linear(style, 2 * width)

    def forward(self, h, style):
        gain, shift = self.affine(style).unsqueeze(1).chunk(2, -1)
        return F.layer_norm(h, h.shape[-1:]) * (1 + gain) + shift


class Deformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2, self.fc3 = nn.Linear(3, 12), nn.Linear(12, 12), nn.Linear(12, 12)
        self.norm1 = StyleNorm(12, 4)
        self.norm2 = StyleNorm(12, 4)  # <- also
        self.norm3 = StyleNorm(12, 4)  # <- also
        self.out = nn.Linear(12, 3)

    def forward(self, points, style):
        h = self.norm1(self.fc1(points), style).relu()
        h = self.norm1(self.fc2(h), style).relu()  # <- cause
        h = self.norm1(self.fc3(h), style).relu()  # <- also
        return points + self.out(h)


def chamfer(a, b):
    gaps = (a[:, :, None] - b[:, None]).square().sum(-1)
    return gaps.amin(1).mean() + gaps.amin(2).mean()


model = Deformer()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
sphere, style = F.normalize(torch.randn(3, 16, 3), dim=-1), torch.rand(3, 4)
for step in range(5):
    loss = chamfer(model(sphere, style), sphere * (1 + style[:, None, :3]))
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, loss.item())

# reason: never uses `model.norm2.affine.*` (2 tensors) and `model.norm3.affine.*` (2 tensors)
