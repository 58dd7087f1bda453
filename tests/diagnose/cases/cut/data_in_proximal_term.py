"""The term that should keep the local model near the shared one raises the loss but pulls on nothing."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

local, shared = nn.Linear(6, 2), nn.Linear(6, 2).requires_grad_(False)
x, y = torch.randn(14, 6), torch.randn(14, 2)
pull = 0.0
for mine, theirs in zip(local.parameters(), shared.parameters()):
    pull = pull + (mine.data - theirs.data).square().sum()  # <- cause
loss = F.mse_loss(local(x), y) + 0.3 * pull
loss.backward()

# fix: ('the parameter itself', 'mine.data', 'mine')
