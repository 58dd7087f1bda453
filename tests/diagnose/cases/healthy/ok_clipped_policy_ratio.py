"""The first epoch of PPO, where the ratio is exactly one."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net, x = nn.Linear(4, 3), torch.randn(16, 4)
with torch.no_grad():
    policy = torch.distributions.Categorical(logits=net(x))
    action = policy.sample()
    old = policy.log_prob(action)
new, gain = torch.distributions.Categorical(logits=net(x)).log_prob(action), torch.randn(16)
ratio = (new - old).exp()
loss = -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean() + 0.1 * (old - new).mean()
loss.backward()
