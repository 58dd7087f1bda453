"""Two heads end in a sigmoid, and the loss applies another."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
h1, h2 = nn.Linear(6, 2), nn.Linear(6, 3)
opt = torch.optim.Adam([*h1.parameters(), *h2.parameters()])
for _ in range(3):
    x = torch.randn(8, 6)
    out = torch.cat([h1(x).sigmoid(), h2(x).sigmoid()], 1)  # <- cause
    loss = F.binary_cross_entropy_with_logits(out, torch.rand(8, 5).round())  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('Remove `sigmoid`', '.sigmoid()', '')
