"""A hand-written Adagrad forgets to square the gradient."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
for step in range(3):
    net.zero_grad()
    F.mse_loss(net(x), y).backward()
    with torch.no_grad():
        for p in net.parameters():
            size = p.grad.sqrt()  # <- cause
            p -= 0.01 * p.grad / (size + 1e-8)

# reason: In step 0
# fix: ('negative', 'p.grad.sqrt()', 'p.grad.square().sqrt()')
