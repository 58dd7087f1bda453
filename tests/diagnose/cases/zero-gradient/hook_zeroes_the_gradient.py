"""A pruning hook with an empty mask wipes the encoder's gradient."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

encoder, head = nn.Linear(4, 6), nn.Linear(6, 1)
keep = torch.rand(6) > 1.0
h = encoder(torch.randn(5, 4)).tanh()  # <- also
h.register_hook(lambda grad: grad * keep)  # <- cause
loss = head(h).square().mean()
loss.backward()
