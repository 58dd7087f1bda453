"""The optimizer gets scaled gradients."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.Adam(net.parameters(), lr=0.05)
scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
for step in range(3):
    opt.zero_grad()
    scaler.scale(F.mse_loss(net(x), y)).backward()
    opt.step()  # <- cause

# reason: multiplied by 256
# fix: ('scaler.step', 'opt.step()', 'scaler.step(opt)\n    scaler.update()')
