"""The freezing loop also takes the new head."""
# expect: grad-disabled
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
for p in net.parameters():
    p.requires_grad = False  # <- cause
net(torch.randn(4, 3)).sum().backward()

# fix: ('requires_grad_(True)', '\nnet(', '\nnet[2].requires_grad_(True)\nnet(')
