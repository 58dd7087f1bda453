"""A PPO critic predicts the same value for every state."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(4, 16), nn.Tanh())
        self.pi, self.v = nn.Linear(16, 3), nn.Linear(16, 1)

    def forward(self, obs):
        h = self.trunk(obs)
        return torch.distributions.Categorical(logits=self.pi(h)), self.v(h)[:, 0]  # <- cause


def critic_loss(values, returns):
    return 0.5 * (returns - values).square().mean()  # <- also


net = ActorCritic()
opt = torch.optim.Adam(net.parameters(), lr=0.05)
obs = torch.randn(32, 4)
with torch.no_grad():
    dist, old_values = net(obs)
    actions = dist.sample()
    old_logp = dist.log_prob(actions)
returns = 2 * obs[:, :1] + 0.1 * actions.unsqueeze(1)
advantage = returns.flatten() - old_values.flatten()
for epoch in range(12):
    dist, values = net(obs)
    ratio = (dist.log_prob(actions) - old_logp).exp()
    surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    loss = critic_loss(values, returns) - surrogate - 0.01 * dist.entropy().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
with torch.no_grad():
    explained = 1 - (returns.flatten() - net(obs)[1].flatten()).var() / returns.var()
print("explained variance", explained.item())

# reason: (32, 1) and (32,) to (32, 32)
# fix: ('view_as', '(returns - values)', '(returns - values.view_as(returns))')
