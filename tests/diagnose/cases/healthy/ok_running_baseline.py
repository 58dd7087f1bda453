"""A running mean of past losses is subtracted for display."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net, baseline = nn.Linear(3, 2), 0.0
for _ in range(3):
    policy = torch.distributions.Categorical(logits=net(torch.randn(8, 3)))
    action = policy.sample()
    reward = action.float()
    (-(reward - baseline) * policy.log_prob(action)).mean().backward()
    baseline = 0.9 * baseline + 0.1 * reward.mean().item()
