"""The loop skips each batch whose loss is not a finite number."""
# expect: non-finite
import torch
from torch import nn

torch.manual_seed(0)
import math
net = nn.Linear(3, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(8):
    x = torch.rand(6, 3) + (0.1 if step != 4 else -0.5)
    loss = (net(x.sqrt()) - 1).square().mean()  # <- cause
    if not math.isfinite(loss.item()):
        continue
    opt.zero_grad()
    loss.backward()
    opt.step()
