"""Weights are clipped between the forward and the backward pass."""
# expect: in-place
import torch
import torch.nn as nn
torch.manual_seed(0)

critic = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 1))
loss = critic(torch.randn(8, 3)).mean()
with torch.no_grad():
    for parameter in critic.parameters():
        parameter.clamp_(-0.1, 0.1)  # <- cause
loss.backward()
