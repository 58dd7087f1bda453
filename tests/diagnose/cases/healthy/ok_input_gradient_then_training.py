"""An attack's backward call also fills the weights' gradients, which are dropped."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(4):
    noisy = x.clone().requires_grad_()
    F.mse_loss(net(noisy), y).backward()
    attacked = x + 0.05 * noisy.grad.sign()
    opt.zero_grad()
    F.mse_loss(net(attacked), y).backward()
    opt.step()
