"""A huge step kills every hidden unit, and only the last bias learns on."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 1))  # <- also
opt = torch.optim.SGD(net.parameters(), lr=0.1)
x = torch.rand(16, 1) * 1000
for _ in range(20):
    loss = F.mse_loss(net(x), 3 * x)  # <- cause
    opt.zero_grad()
    loss.backward()
    opt.step()
