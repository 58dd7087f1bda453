"""A straight-through quantiser is written the wrong way round, and the encoder stops learning."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

encoder, decoder = nn.Linear(6, 3), nn.Linear(3, 6)
codebook = torch.randn(8, 3)
x = torch.randn(10, 6)
z = encoder(x)
nearest = codebook[torch.cdist(z, codebook).argmin(1)]
passed = nearest + (z - nearest).detach()  # <- cause
loss = F.mse_loss(decoder(passed), x)
loss.backward()
