"""The optimizer steps float32 copies of bfloat16 weights."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
net, x, y = net.bfloat16(), x.bfloat16(), y.bfloat16()
masters = [p.detach().float().requires_grad_() for p in net.parameters()]
opt = torch.optim.Adam(masters, lr=1e-5)
for step in range(4):
    net.zero_grad()
    F.mse_loss(net(x), y).backward()
    for master, p in zip(masters, net.parameters()):
        master.grad = p.grad.float()
    opt.step()
    for master, p in zip(masters, net.parameters()):
        p.data.copy_(master)
