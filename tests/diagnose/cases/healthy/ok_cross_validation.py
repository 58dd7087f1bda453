"""A new model is built and trained for each fold."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
x, y = torch.randn(12, 3), torch.randn(12, 1)
scores = []
for fold in range(3):
    held = torch.arange(12) % 3 == fold
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    opt = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        opt.zero_grad()
        F.mse_loss(model(x[~held]), y[~held]).backward()
        opt.step()
    scores.append(F.mse_loss(model(x[held]), y[held]).item())
