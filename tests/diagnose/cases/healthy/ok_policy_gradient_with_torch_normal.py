"""A draw is scored by its own density."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
policy = nn.Linear(3, 1)
mean = policy(torch.randn(8, 3))
action = torch.normal(mean, 0.5).clamp(-2, 2)
reward = -(action.detach() - 1).abs()
(torch.distributions.Normal(mean, 0.5).log_prob(action) * -reward).mean().backward()
