"""The encoder learns from the divergence alone."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decoder = nn.Linear(8, 4), nn.Linear(2, 8)
x = torch.randn(16, 8)
mean, log_var = encoder(x).chunk(2, 1)
z = torch.normal(mean, (log_var / 2).exp())  # <- cause
(F.mse_loss(decoder(z), x) + (mean**2 + log_var.exp() - log_var).mean()).backward()

# fix: ('randn_like', 'torch.normal(mean, ', 'mean + torch.randn(16, 2) * (')
