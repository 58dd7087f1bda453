"""A weight penalty raises the loss, but the weights do not shrink."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1))
x, y = torch.randn(9, 5), torch.randn(9, 1)
weights = net.state_dict()  # <- cause
penalty = sum(each.abs().sum() for each in weights.values())  # <- also
loss = F.mse_loss(net(x), y) + 0.01 * penalty
loss.backward()
