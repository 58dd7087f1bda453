"""The head is stepped by its own optimizer and by the model's."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
head_opt = torch.optim.SGD(net[2].parameters(), lr=0.01)  # <- cause
for step in range(3):
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()
    head_opt.step()  # <- also

# reason: both hold
# fix: ('one optimizer', 'SGD(net.parameters(), lr=0.05)', 'SGD(net[0].parameters(), lr=0.05)\nopt.zero_grad = net.zero_grad')
