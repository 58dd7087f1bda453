"""A network whose weights all begin at zero learns only its last bias."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))  # <- also
for parameter in net.parameters():
    nn.init.zeros_(parameter)  # <- cause
x = torch.randn(16, 4)
loss = F.mse_loss(net(x), x[:, :1] + 1)
loss.backward()
