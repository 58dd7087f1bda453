"""Predictions are matched to targets outside the graph, and the matched ones learn."""
# expect: healthy
import itertools
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net, targets = nn.Linear(3, 2), torch.randn(3, 2)
boxes = net(torch.randn(3, 3))
with torch.no_grad():
    cost = torch.cdist(boxes, targets).numpy()
order = min(itertools.permutations(range(3)), key=lambda p: sum(cost[i, p[i]] for i in range(3)))
F.l1_loss(boxes, targets[list(order)]).backward()
