"""The layers after the random draw learn, and the layers that describe the distribution get no gradient."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Scenarios(nn.Module):
    def __init__(self, assets=4, n_draws=10):
        super().__init__()
        self.n_draws = n_draws
        self.centre = nn.Linear(9, assets)
        self.spread = nn.Linear(9, assets)
        self.allocate = nn.Linear(assets, assets)

    def forward(self, market):
        belief = torch.distributions.Normal(self.centre(market), F.softplus(self.spread(market)))
        self.entropy = belief.entropy().mean().item()
        draws = belief.sample((self.n_draws,))  # <- cause
        return self.allocate(draws).softmax(-1).mean(0)


model = Scenarios()
market, returns = torch.randn(12, 9), torch.randn(12, 4)
shares = model(market)
loss = -(shares * returns).sum(1).mean()
loss.backward()

# fix: ('rsample()', '.sample(', '.rsample(')
