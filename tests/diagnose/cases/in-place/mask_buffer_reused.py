"""One mask tensor is refilled at each time step, and backward raises."""
# expect: in-place
import torch
import torch.nn as nn
torch.manual_seed(0)

cell = nn.Linear(4, 4)
h, mask = torch.randn(3, 4), torch.empty(3, 4)
for _ in range(3):
    mask.bernoulli_(0.8)  # <- cause
    h = cell(h).tanh() * mask
loss = h.square().sum()
loss.backward()
