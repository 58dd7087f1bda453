"""Scores are divided by a numpy number."""
# expect: healthy
import numpy as np
import torch

torch.manual_seed(0)
q = torch.randn(4, 4, requires_grad=True)
scores = q @ q.T / np.sqrt(4)
loss = scores.sum(dim=0, keepdim=True).square().mean()
logged = loss.item()
loss.backward()
