"""The head reads the first layer's state, so the second layer does nothing."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
rnn, head = nn.LSTM(2, 4, num_layers=2), nn.Linear(4, 1)
_, (h, _) = rnn(torch.randn(5, 1, 2))  # <- cause
head(h[0]).sum().backward()

# reason: one layer or direction
# fix: ('`h[-1]`', 'h[0]', 'h[-1]')
