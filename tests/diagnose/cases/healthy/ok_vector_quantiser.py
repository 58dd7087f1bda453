"""A codebook chosen by argmin, with a straight-through estimator and two stop-gradients."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
encoder, book, decoder = nn.Linear(6, 3), nn.Embedding(9, 3), nn.Linear(3, 6)
x = torch.randn(20, 6)
z = encoder(x)
code = book(torch.cdist(z, book.weight).argmin(1))
loss = F.mse_loss(decoder(z + (code - z).detach()), x)
loss = loss + F.mse_loss(code, z.detach()) + 0.25 * F.mse_loss(code.detach(), z)
loss.backward()
