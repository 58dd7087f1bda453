"""The target network gets a gradient that nothing applies, which costs only time."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
online, target = nn.Linear(3, 1), nn.Linear(3, 1)
target.load_state_dict(online.state_dict())
opt = torch.optim.Adam(online.parameters())
for _ in range(3):
    states = torch.randn(8, 3)
    loss = F.smooth_l1_loss(online(states), 1 + 0.9 * target(states))
    opt.zero_grad()
    loss.backward()
    opt.step()
