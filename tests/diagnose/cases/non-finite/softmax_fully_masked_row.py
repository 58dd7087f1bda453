"""Padded positions are left out of the loss and the loss is finite, but the gradients are NaN."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class SetAttention(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def forward(self, members, real):
        scores = self.query(members) @ self.key(members).mT / members.shape[-1] ** 0.5
        pairs = real[:, :, None] & real[:, None, :]
        scores = scores.masked_fill(~pairs, float("-inf"))  # <- cause
        return scores.softmax(-1) @ self.value(members)  # <- also


attn = SetAttention()
sizes = torch.tensor([5, 3, 4])
real = torch.arange(5) < sizes[:, None]
members = torch.randn(3, 5, 6) * real[..., None]
mixed = attn(members, real)
loss = F.mse_loss(mixed[real], members[real])
loss.backward()

# fix: ('-1e9', 'float("-inf")', '-1e9')
