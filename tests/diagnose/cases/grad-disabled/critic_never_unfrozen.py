"""The critic is frozen for the generator's step and stays so in its own."""
# expect: grad-disabled
import torch
import torch.nn as nn

torch.manual_seed(0)
maker, critic = nn.Linear(2, 3), nn.Linear(3, 1)
critic.requires_grad_(False)  # <- cause
critic(maker(torch.randn(4, 2))).mean().backward()
loss = critic(maker(torch.randn(4, 2)).detach()).mean() - critic(torch.randn(4, 3)).mean()
loss.backward()
