"""The critic is only used detached, and has no loss of its own."""
# expect: cut
import torch
from torch import nn

torch.manual_seed(0)
net = nn.ModuleDict({"actor": nn.Linear(4, 2), "critic": nn.Linear(4, 1)})


def policy_loss():
    x = torch.randn(8, 4)
    policy = torch.distributions.Categorical(logits=net["actor"](x))
    advantage = torch.randn(8) - net["critic"](x).squeeze(1).detach()  # <- cause
    return -(policy.log_prob(policy.sample()) * advantage).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = policy_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('add a term to the loss', 'advantage).mean()', "advantage).mean() + net['critic'](x).square().mean()")
