"""The decoder's first state is detached from the encoder."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
encoder, decoder = nn.GRU(3, 5), nn.GRU(3, 5)
_, state = encoder(torch.randn(4, 2, 3))
out, _ = decoder(torch.randn(4, 2, 3), state.detach())  # <- cause
out.square().mean().backward()
