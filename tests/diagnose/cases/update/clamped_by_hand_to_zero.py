"""Each gradient is clamped between two bounds of zero."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.AdamW(model.parameters(), 0.1)
for _ in range(6):
    opt.zero_grad()
    F.mse_loss(model(torch.randn(8, 4)), torch.randn(8, 1)).backward()
    for p in model.parameters():
        p.grad.data.clamp_(0, 0)  # <- cause
    opt.step()

# reason: finds only zeros
