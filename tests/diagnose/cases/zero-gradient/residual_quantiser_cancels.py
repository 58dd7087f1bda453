"""In a residual quantiser only the first stage's commitment loss reaches the encoder."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("codes", 0.3 * torch.randn(8, 4))

    def forward(self, x):
        nearest = self.codes[torch.cdist(x.detach(), self.codes).argmin(1)]
        passed = x + (nearest - x).detach()  # <- also
        return passed, F.mse_loss(x, passed.detach())


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(10, 12), nn.ELU(), nn.Linear(12, 4))
        self.stages = nn.ModuleList(Stage() for _ in range(3))
        self.decode = nn.Linear(4, 10)

    def forward(self, frames):
        rest, total, commits = self.encode(frames), 0, []
        for stage in self.stages:
            part, commit = stage(rest)
            rest = rest - part  # <- cause
            total = total + part
            commits.append(commit)
        return self.decode(total), commits


codec = Codec()
opt = torch.optim.Adam(codec.parameters(), lr=1e-2)
for step in range(5):
    frames = torch.randn(24, 10)
    rebuilt, commits = codec(frames)
    loss = F.l1_loss(rebuilt, frames) + torch.stack(commits).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, round(loss.item(), 4), [round(c.item(), 4) for c in commits])

# reason: the loss term `commits[1]` trains nothing
# fix: ('detach one of its two uses', 'rest - part', 'rest - part.detach()')
