"""Early steps of a long sequence get tiny gradients, and the shared weights learn well."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

cell, head = nn.LSTMCell(2, 6), nn.Linear(6, 1)
state = None
for x in torch.randn(80, 3, 2):
    state = cell(x, state)
F.mse_loss(head(state[0]), torch.randn(3, 1)).backward()
