"""Only the critic's optimizer steps; the actor's waits for its turn."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
actor, critic = nn.Linear(3, 1), nn.Linear(4, 1)
actor_opt, critic_opt = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
states = torch.randn(8, 3)
with torch.no_grad():
    actions = actor(states)
F.mse_loss(critic(torch.cat([states, actions], 1)), torch.randn(8, 1)).backward()
critic_opt.step()

# verdict: inconclusive
