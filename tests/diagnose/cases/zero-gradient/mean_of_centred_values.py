"""A loss on standardised rewards has no gradient."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

critic = nn.Linear(4, 1)
reward = critic(torch.randn(16, 4))
centred = reward - reward.mean()  # <- cause
loss = -centred.mean()  # <- also
loss.backward()
