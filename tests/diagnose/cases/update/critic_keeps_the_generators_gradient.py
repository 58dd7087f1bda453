"""Each optimizer is cleared after its own step, so the critic also learns to be fooled."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
maker, critic = nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
g_opt, d_opt = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
real = torch.randn(8, 4)
for step in range(4):
    fake = maker(torch.randn(8, 3))
    (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()  # <- cause
    d_opt.step()
    d_opt.zero_grad()
    F.softplus(-critic(fake)).mean().backward()
    g_opt.step()
    g_opt.zero_grad()

# reason: left behind
# fix: ('right before', '    (F.softplus', '    d_opt.zero_grad()\n    (F.softplus')
