"""Each log-probability is weighted by every advantage."""
# expect: loss
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)


def policy_loss():
    policy = torch.distributions.Categorical(logits=net(torch.randn(8, 4)))
    advantage = torch.randn(8, 1)
    return -(policy.log_prob(policy.sample()) * advantage).mean()  # <- cause


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = policy_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
