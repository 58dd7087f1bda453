"""Sampled actions are scored by their log-probability, with a detached advantage."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
mean, value, spread = nn.Linear(4, 2), nn.Linear(4, 1), torch.zeros(2, requires_grad=True)
state = torch.randn(16, 4)
policy = torch.distributions.Normal(mean(state), spread.exp())
action = policy.sample()
reward = -action.square().sum(1)
advantage = reward - value(state).squeeze(1)
loss = -(policy.log_prob(action).sum(1) * advantage.detach()).mean() + advantage.square().mean()
loss = loss - 0.01 * policy.entropy().mean()
loss.backward()
