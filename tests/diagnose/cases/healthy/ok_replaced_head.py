"""A backbone is frozen, and its head replaced."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 10))
for p in net.parameters():
    p.requires_grad = False
net[2] = nn.Linear(net[2].in_features, 2)
opt = torch.optim.SGD(net[2].parameters(), lr=0.1)
outputs = net(torch.randn(6, 4))
_, predictions = torch.max(outputs, 1)
F.cross_entropy(outputs, torch.randint(2, (6,))).backward()
opt.step()
