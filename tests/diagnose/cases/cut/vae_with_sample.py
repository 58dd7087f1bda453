"""The KL term trains the encoder, but the reconstruction never does."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decoder = nn.Linear(12, 8), nn.Linear(4, 12)
x = torch.rand(16, 12)
mean, spread = encoder(x).chunk(2, dim=1)
belief = torch.distributions.Normal(mean, spread.exp())
z = belief.sample()  # <- cause
kl = torch.distributions.kl_divergence(belief, torch.distributions.Normal(0.0, 1.0)).mean()
loss = F.mse_loss(decoder(z), x) + kl
loss.backward()

# fix: ('rsample()', '.sample(', '.rsample(')
