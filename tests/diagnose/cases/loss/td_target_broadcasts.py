"""Rewards are flat and the next values are a column."""
# expect: loss
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
q, lagging = nn.Linear(4, 2), nn.Linear(4, 2).requires_grad_(False)


def td_loss():
    now, later, reward = torch.randn(8, 4), torch.randn(8, 4), torch.randn(8)
    target = reward + 0.9 * lagging(later).amax(1, keepdim=True)  # <- cause
    return F.smooth_l1_loss(q(now).gather(1, torch.randint(2, (8, 1))), target)


opt = torch.optim.Adam(q.parameters(), lr=0.01)
for _ in range(3):
    loss = td_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
