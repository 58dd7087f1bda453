"""Forcing requires_grad on the loss removed the error, but the embedding network still does not learn."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Embedder(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(18, 8)

    def forward(self, clip):
        raw = self.proj(clip)
        self.last_length = raw.detach().norm(dim=1).mean()
        unit = F.normalize(raw, dim=1)
        return unit.detach().cpu()  # <- cause


def margin_loss(a, p, n, margin=0.6):
    gap = (a - p).square().sum(1) - (a - n).square().sum(1)
    return F.relu(gap + margin).mean()


embed = Embedder()
anchor, same, other = torch.randn(3, 12, 18)
loss = margin_loss(embed(anchor), embed(same), embed(other))
loss.requires_grad_()
loss.backward()

# fix: ('the tensor itself', 'unit.detach()', 'unit')
