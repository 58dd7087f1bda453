"""A GAN's critic drops what the generator's loss left in it."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
maker, critic = nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
g_opt, d_opt = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
real = torch.randn(8, 4)
for step in range(4):
    fake = maker(torch.randn(8, 3))
    d_opt.zero_grad()
    (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()
    d_opt.step()
    g_opt.zero_grad()
    F.softplus(-critic(fake)).mean().backward()
    g_opt.step()
