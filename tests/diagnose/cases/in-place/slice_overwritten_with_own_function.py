"""Normalising a few columns of the output makes backward raise an in-place error."""
# expect: in-place
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class PoseHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(11, 7)

    def forward(self, feats):
        pose = self.out(feats)
        pose[:, 2] += 1.5
        pose[:, 3:] = F.normalize(pose[:, 3:], dim=1)  # <- cause
        return pose


net = PoseHead()
loss = F.mse_loss(net(torch.randn(5, 11)), torch.randn(5, 7))
loss.backward()

# fix: ('.clone()', '3:], dim', '3:].clone(), dim')
