"""A clipping bound of zero is meant as no clipping."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), 0.1)
max_norm = 0.0
for _ in range(6):
    opt.zero_grad()
    F.mse_loss(model(torch.randn(8, 4)), torch.randn(8, 1)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), max_norm)  # <- cause
    opt.step()

# reason: finds only zeros
# fix: ('above zero', 'max_norm = 0.0', 'max_norm = 1.0')
