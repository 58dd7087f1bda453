"""Twenty plain layers with the default initialisation starve the first."""
# expect: vanishing
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(*(m for _ in range(20) for m in (nn.Linear(32, 32), nn.ReLU())))  # <- cause
net(torch.randn(8, 32)).square().mean().backward()
