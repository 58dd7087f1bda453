"""A learnable window length stays where it started."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
length, net = torch.tensor(5.3, requires_grad=True), nn.Linear(1, 1)
series = torch.randn(4, 12)
count = int(length)  # <- cause
loss = net(series[:, :count].mean(1, keepdim=True)).square().mean()
loss.backward()
