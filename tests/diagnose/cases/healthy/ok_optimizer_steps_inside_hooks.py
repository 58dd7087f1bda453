"""Each weight is updated as soon as its gradient is complete."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opts = {p: torch.optim.SGD([p], lr=0.05) for p in net.parameters()}


def update(p):
    opts[p].step()
    opts[p].zero_grad()


for p in opts:
    p.register_post_accumulate_grad_hook(update)
for step in range(3):
    F.mse_loss(net(x), y).backward()
