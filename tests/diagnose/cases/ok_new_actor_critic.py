"""Sampled actions and a detached baseline look like cuts, but both heads learn."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

body, actor, critic = nn.Linear(4, 8), nn.Linear(8, 3), nn.Linear(8, 1)
h = body(torch.randn(12, 4)).tanh()
policy, value = torch.distributions.Categorical(logits=actor(h)), critic(h).squeeze(1)
action = policy.sample()
reward = (action == 1).float()
advantage = reward - value.detach()
loss = -(policy.log_prob(action) * advantage).mean() + F.mse_loss(value, reward)
loss.backward()
