"""The critic is frozen while the generator trains, and then unfrozen."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
maker, critic = nn.Linear(2, 4), nn.Linear(4, 1)
opt, critic_opt = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
critic.requires_grad_(False)
F.softplus(-critic(maker(torch.randn(4, 2)))).mean().backward()
opt.step()
critic.requires_grad_(True)
