"""Derivatives perturb an input and weigh a map, and are meant as constants."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
body, head = nn.Linear(4, 4), nn.Linear(4, 1)
x = torch.randn(8, 4, requires_grad=True)
features = body(x).tanh()
score = head(features)
slope, weights = torch.autograd.grad(score.sum(), [x, features], retain_graph=True)
moved = head(body(x + 0.1 * slope).tanh())
shifted = head(features + 0.1 * weights)
attention = (weights * features).sum(1)
(F.mse_loss(moved, score) + F.mse_loss(shifted, score) + attention.square().mean()).backward()
