"""A variational autoencoder whose KL weight starts at zero."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decoder = nn.Linear(12, 8), nn.Sequential(nn.Linear(4, 12), nn.Sigmoid())
x = torch.rand(16, 12)
for beta in (0.0, 0.5):
    mean, log_var = encoder(x).chunk(2, dim=1)
    z = torch.distributions.Normal(mean, (0.5 * log_var).exp()).rsample()
    kl = -0.5 * (1 + log_var - mean.square() - log_var.exp()).sum()
    loss = F.binary_cross_entropy(decoder(z), x, reduction="sum") + beta * kl
    print(kl.item())
    loss.backward()
