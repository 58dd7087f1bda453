"""A codebook declared learnable has no gradient."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Quantiser(nn.Module):
    def __init__(self, size, width):
        super().__init__()
        self.book = nn.Parameter(0.3 * torch.randn(size, width))

    def forward(self, z):
        index = torch.cdist(z, self.book).argmin(1)
        chosen = F.embedding(index, self.book)
        chosen = z + (chosen - z).detach()  # <- cause
        pull = F.mse_loss(chosen.detach(), z)  # <- also
        return chosen, index, pull


class AutoEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(10, 16), nn.GELU(), nn.Linear(16, 4))
        self.quantise = Quantiser(8, 4)
        self.decode = nn.Sequential(nn.Linear(4, 16), nn.GELU(), nn.Linear(16, 10))

    def forward(self, x):
        z, index, pull = self.quantise(self.encode(x))
        return self.decode(z), index, pull


model = AutoEncoder()
opt = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(5):
    x = torch.randn(32, 10)
    rebuilt, index, pull = model(x)
    loss = F.l1_loss(rebuilt, x) + pull
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, round(loss.item(), 4), "codes in use", index.unique().numel())

# fix: ('Before it, compute a term', '        chosen = z + (chosen - z).detach()\n        pull = F.mse_loss(chosen.detach(), z)', '        own = F.mse_loss(chosen, z.detach())\n        chosen = z + (chosen - z).detach()\n        pull = F.mse_loss(chosen.detach(), z) + own')
