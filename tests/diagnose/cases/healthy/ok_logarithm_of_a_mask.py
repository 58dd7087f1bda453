"""Illegal actions are masked by the logarithm of zero."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)


def policy_loss():
    policy = torch.distributions.Categorical(logits=net(torch.randn(8, 4)) + torch.tensor([1.0, 0, 1]).log())
    return -(policy.log_prob(policy.sample()) * torch.randn(8)).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = policy_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
with torch.no_grad():
    torch.distributions.Categorical(logits=net(torch.randn(4)) + torch.tensor([1.0, 0, 1]).log()).sample()
