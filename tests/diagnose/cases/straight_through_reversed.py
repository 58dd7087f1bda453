"""The straight-through trick detaches the wrong part."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
encoder, decoder = nn.Linear(4, 3), nn.Linear(3, 4)
soft = encoder(torch.randn(6, 4)).sigmoid()
hard = (soft > 0.5).float()  # <- also
code = hard + (soft - hard).detach()  # <- cause
decoder(code).square().mean().backward()
