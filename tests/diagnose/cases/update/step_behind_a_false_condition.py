"""The remainder never equals the divisor, so the optimizer never steps."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for step in range(12):
    F.mse_loss(net(x), y).backward()
    if step % 4 == 4:
        opt.step()  # <- cause
        opt.zero_grad()

# reason: never takes a step
# fix: ('step()', '== 4', '== 3')
