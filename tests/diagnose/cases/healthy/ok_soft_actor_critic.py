"""A critic's target holds the actor and a lagging critic, then the actor learns."""
# expect: healthy
import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
actor, critic = nn.Linear(3, 1), nn.Linear(4, 1)
lagging = copy.deepcopy(critic)
log_heat = torch.zeros((), requires_grad=True)
now, later = torch.randn(2, 8, 3)
with torch.no_grad():
    target = torch.randn(8, 1) + 0.9 * lagging(torch.cat([later, actor(later)], 1))
F.mse_loss(critic(torch.cat([now, torch.randn(8, 1)], 1)), target).backward()
policy = torch.distributions.Normal(actor(now), 0.5)
action = policy.rsample()
logp = policy.log_prob(action) - (1 - action.tanh().square() + 1e-6).log()
(log_heat.exp().detach() * logp - critic(torch.cat([now, action.tanh()], 1))).mean().backward()
(-log_heat * (logp.detach() - 1)).mean().backward()

# verdict: inconclusive
