"""A new model takes the weights of an old one."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
old = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
model.load_state_dict(old.state_dict())
model(torch.randn(5, 3)).square().mean().backward()
