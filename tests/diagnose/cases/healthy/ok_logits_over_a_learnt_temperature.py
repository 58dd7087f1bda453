"""Similarities are divided by an exponential that is learnt."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net, log_t = nn.Linear(4, 3), nn.Parameter(torch.tensor(1.0))
opt = torch.optim.Adam([*net.parameters(), log_t])
for _ in range(3):
    scores = net(torch.randn(8, 4)).square().clamp(max=2) / (log_t.exp() + 1e-3)
    loss = F.cross_entropy(scores, torch.randint(3, (8,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
