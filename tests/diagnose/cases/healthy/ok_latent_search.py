"""A code from an encoder is refined by its own optimizer."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decoder = nn.Linear(6, 2), nn.Linear(2, 6).requires_grad_(False)
x = torch.randn(3, 6)
code = encoder(x).detach().requires_grad_()
opt = torch.optim.Adam([code])
for _ in range(3):
    opt.zero_grad()
    F.mse_loss(decoder(code), x).backward()
    opt.step()
