"""A recurrent network with unscaled weights has enormous gradients."""
# expect: exploding
import torch
import torch.nn as nn
torch.manual_seed(0)

recurrent = nn.Parameter(torch.randn(48, 48))  # <- cause
h = torch.randn(4, 48)
for _ in range(45):  # <- also
    h = torch.tanh(h @ recurrent)  # <- also
loss = h.square().mean()
loss.backward()
