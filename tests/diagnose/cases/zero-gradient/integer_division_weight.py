"""A warm-up weight for the second head is computed with // and stays zero."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

trunk, main, extra = nn.Linear(4, 6), nn.Linear(6, 1), nn.Linear(6, 4)
x = torch.randn(8, 4)
h = trunk(x).tanh()
step, warm_up = 300, 1000
weight = step // warm_up  # <- also
loss = F.mse_loss(main(h), x[:, :1]) + weight * F.mse_loss(extra(h), x)  # <- cause
loss.backward()
