"""Probabilities are passed to Categorical as logits."""
# expect: loss
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)


def policy_loss():
    probs = net(torch.randn(8, 4)).softmax(-1)  # <- cause
    policy = torch.distributions.Categorical(logits=probs)
    return -(policy.log_prob(policy.sample()) * torch.randn(8)).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = policy_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
