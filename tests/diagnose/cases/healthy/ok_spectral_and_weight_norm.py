"""Power iteration runs under no_grad inside the parametrisation."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

P = nn.utils.parametrizations
net = nn.Sequential(P.spectral_norm(nn.Linear(5, 8)), nn.ReLU(), P.weight_norm(nn.Linear(8, 2)))
old = nn.utils.spectral_norm(nn.Linear(2, 1))
optimizer = torch.optim.AdamW([*net.parameters(), *old.parameters()])
for _ in range(3):
    optimizer.zero_grad()
    old(net(torch.randn(6, 5))).square().mean().backward()
    optimizer.step()
