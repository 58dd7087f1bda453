"""The mask keeps nothing."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
padding = torch.zeros(6, 1)  # <- also
loss = (net(torch.randn(6, 4)).square() * padding).mean()  # <- cause
loss.backward()

# reason: by `padding`, which is all zeros
