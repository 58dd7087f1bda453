"""An actor-critic agent's critic learns while its policy never changes."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Learner:
    def __init__(self):
        self.policy = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 2))
        self.value = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 1))
        self.opt = torch.optim.Adam([*self.policy.parameters(), *self.value.parameters()], lr=0.02)
        self.log_probs = []

    def act(self, state):
        dist = torch.distributions.Categorical(logits=self.policy(state))
        action = dist.sample()
        self.log_probs.append(dist.log_prob(action))
        return action.item()

    def learn(self, states, rewards):
        values = self.value(states).squeeze(1)
        log_probs = torch.tensor(self.log_probs)  # <- cause
        loss = -(log_probs * (rewards - values.detach())).mean() + F.mse_loss(values, rewards)
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        self.log_probs = []
        return loss.item()


agent = Learner()
for episode in range(4):
    states = torch.randn(10, 3)
    rewards = torch.tensor([float(agent.act(s) == int(s[0] > 0)) for s in states])
    print(episode, rewards.mean().item(), agent.learn(states, rewards))

# reason: `agent.policy.*` (4 tensors)
# fix: ('torch.stack', 'torch.tensor(self.log_probs)', 'torch.stack(self.log_probs)')
