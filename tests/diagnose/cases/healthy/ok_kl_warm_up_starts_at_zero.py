"""The weight of the divergence starts at zero."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decoder = nn.Linear(4, 4), nn.Linear(2, 4)
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
x = torch.randn(6, 4)
for step in range(3):
    mean, log_var = encoder(x).chunk(2, 1)
    z = mean + torch.randn_like(mean) * (0.5 * log_var).exp()
    divergence = -0.5 * (1 + log_var - mean**2 - log_var.exp()).sum()
    loss = F.mse_loss(decoder(z), x, reduction="sum") + min(1.0, step / 10) * divergence
    opt.zero_grad()
    loss.backward()
    opt.step()
