"""One large step kills the only output unit."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 1))
model[0].bias.data.fill_(1.0)
opt = torch.optim.SGD(model.parameters(), lr=20.0)
x = torch.rand(16, 3)
for _ in range(4):
    prediction = F.relu(model(x))  # <- cause
    loss = F.mse_loss(prediction, torch.full((16, 1), 0.2))
    opt.zero_grad()
    loss.backward()
    opt.step()
