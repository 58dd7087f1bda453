"""In a policy-gradient loss the spread learns, but the layer for the mean gets zero gradient."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

steer = nn.Linear(6, 3)
log_spread = torch.zeros(3, requires_grad=True)
sensors, advantage = torch.randn(14, 6), torch.randn(14)
policy = torch.distributions.Normal(steer(sensors), log_spread.exp())
move = policy.rsample()  # <- cause
loss = -(policy.log_prob(move).sum(1) * advantage).mean()  # <- also
loss.backward()

# fix: ('`sample()`', 'rsample', 'sample')
