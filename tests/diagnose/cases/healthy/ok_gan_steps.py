"""A critic's step in two halves, then the generator's."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
maker = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4))
critic = nn.Sequential(nn.Linear(4, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1), nn.Sigmoid())
g_opt, d_opt = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
ones = torch.ones(8, 1)
for _ in range(2):
    d_opt.zero_grad()
    F.binary_cross_entropy(critic(torch.randn(8, 4)), ones).backward()
    fake = maker(torch.randn(8, 3))
    F.binary_cross_entropy(critic(fake.detach()), 1 - ones).backward()
    d_opt.step()
    g_opt.zero_grad()
    F.binary_cross_entropy(critic(fake), ones).backward()
    g_opt.step()
