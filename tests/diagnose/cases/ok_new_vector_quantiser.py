"""A codebook is picked by argmin and bypassed by a straight-through estimator."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

encoder, decoder, codebook = nn.Linear(6, 3), nn.Linear(3, 6), nn.Embedding(8, 3)
x = torch.randn(20, 6)
z = encoder(x)
picked = codebook(torch.cdist(z, codebook.weight).argmin(1))
passed = z + (picked - z).detach()
loss = F.mse_loss(decoder(passed), x) + F.mse_loss(picked, z.detach())
loss = loss + 0.25 * F.mse_loss(z, picked.detach())
loss.backward()
