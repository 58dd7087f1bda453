"""The KL term is clamped from above instead of below."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
enc, dec = nn.Linear(6, 4), nn.Linear(2, 6)
opt = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
for _ in range(3):
    x = torch.randn(16, 6) * 3
    mu, lv = enc(x).chunk(2, 1)
    kl = (0.5 * (mu ** 2 + lv.exp() - lv - 1).sum(1).mean()).clamp(max=0.1)  # <- cause
    loss = F.mse_loss(dec(mu + (lv / 2).exp() * torch.randn_like(mu)), x) + kl
    opt.zero_grad()
    loss.backward()
    opt.step()

# reason: the loss term `kl` trains nothing
