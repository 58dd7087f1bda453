"""Only the last of three task heads learns."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

trunk = nn.Linear(5, 8)
heads = nn.ModuleList(nn.Linear(8, 1) for _ in range(3))
x, y = torch.randn(10, 5), torch.randn(3, 10, 1)
h = trunk(x).tanh()
for head, target in zip(heads, y):
    loss = F.mse_loss(head(h), target)  # <- cause
loss.backward()
