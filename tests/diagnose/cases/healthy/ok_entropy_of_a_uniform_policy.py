"""The entropy has no slope while the last layer is zero."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)
nn.init.zeros_(net.weight), nn.init.zeros_(net.bias)
policy = torch.distributions.Categorical(logits=net(torch.randn(8, 4)))
gain = -(policy.log_prob(policy.sample()) * torch.randn(8)).mean()
(gain - 0.01 * policy.entropy().mean()).backward()
