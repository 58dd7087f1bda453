"""A Beta draw is taken with sample in a model that also has a KL term."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, decoder = nn.Linear(5, 3), nn.Linear(3, 5)
x = torch.rand(8, 5)
belief = torch.distributions.Beta(encoder(x).exp(), 2.0)
z = belief.sample()  # <- cause
loss = F.mse_loss(decoder(z), x) - 0.1 * belief.entropy().mean()
loss.backward()
