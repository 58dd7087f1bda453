"""The target's features were computed once with trainable weights, and the second step raises."""
# expect: freed-graph
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(6, 6), nn.Tanh())
target = net(torch.randn(1, 6))  # <- cause
canvas = torch.zeros(1, 6, requires_grad=True)
optimizer = torch.optim.Adam([canvas])
for _ in range(3):
    optimizer.zero_grad()
    F.mse_loss(net(canvas), target).backward()
    optimizer.step()

# fix: ('fixed target', 'randn(1, 6))', 'randn(1, 6)).detach()')
