"""No sample is positive, and their mean is NaN."""
# expect: non-finite
import torch
import torch.nn as nn

torch.manual_seed(0)
net, y = nn.Linear(3, 1), torch.zeros(6)
out = net(torch.randn(6, 3))
positive = out[y == 1].mean()  # <- cause
(out.square().mean() - positive).backward()
