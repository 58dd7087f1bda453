"""The clipping bound is scaled like the gradients."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
for step in range(3):
    opt.zero_grad()
    scaler.scale(F.mse_loss(net(x), y)).backward()
    nn.utils.clip_grad_norm_(net.parameters(), scaler.get_scale())
    scaler.step(opt)
    scaler.update()
