"""zero_grad stands outside the loop over batches."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for epoch in range(2):
    opt.zero_grad()  # <- cause
    for batch in range(3):
        F.mse_loss(net(x), y).backward()
        opt.step()

# reason: is not cleared
