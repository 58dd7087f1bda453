"""Hooks collect activations and gradients for one class."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)).eval()
kept = {}
net[1].register_forward_hook(lambda m, i, o: kept.update(activation=o.detach()))
net[1].register_full_backward_hook(lambda m, i, o: kept.update(gradient=o[0]))
scores = net(torch.randn(1, 1, 8, 8))
scores[0, scores.argmax().item()].backward()
heat = (kept["gradient"].mean((2, 3), keepdim=True) * kept["activation"]).sum(1).relu().numpy()
