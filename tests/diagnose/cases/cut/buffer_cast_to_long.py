"""An output buffer is made with `.long()`."""
# expect: cut
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 2)
out = torch.zeros(3, 2).long()  # <- cause
for row in range(3):
    out[row] = 9 * net(torch.randn(4))
out.float().square().mean().backward()

# fix: ('floating-point dtype', '.long()', '')
