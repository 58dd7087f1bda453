"""A shared last bias cancels in the difference of two scores."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
score = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
loss = -F.logsigmoid(score(torch.randn(12, 5)) - score(torch.randn(12, 5))).mean()
loss.backward()
