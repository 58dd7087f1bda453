"""Measuring a gradient's size for the log makes the real backward raise."""
# expect: freed-graph
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
loss = net(torch.randn(7, 4)).square().mean()
size = torch.autograd.grad(loss, net[0].weight)[0].norm().item()  # <- cause
loss.backward()
