"""Predictions are gathered with the legacy constructor."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(3, 1)
guesses = [net(row) for row in torch.randn(5, 3)]
stacked = torch.Tensor(guesses)  # <- cause
stacked.requires_grad = True
F.mse_loss(stacked, torch.zeros(5)).backward()

# fix: ('torch.stack', 'torch.Tensor(guesses)', 'torch.stack(guesses)[:, 0]')
