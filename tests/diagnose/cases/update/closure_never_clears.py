"""The evaluations of an LBFGS step add up their gradients."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.LBFGS(net.parameters(), lr=0.01, max_iter=3)


def closure():
    loss = F.mse_loss(net(x), y)
    loss.backward()  # <- cause
    return loss


opt.step(closure)

# reason: is not cleared
# fix: ('zero_grad()', '    loss = ', '    opt.zero_grad()\n    loss = ')
