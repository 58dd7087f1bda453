"""Confident predictions of the network itself are its targets."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 3)
x = torch.randn(16, 4)
sure, label = net(x).detach().softmax(1).max(1)
loss = (F.cross_entropy(net(x + 0.1), label, reduction="none") * (sure > 0.4)).mean()
loss.backward()
