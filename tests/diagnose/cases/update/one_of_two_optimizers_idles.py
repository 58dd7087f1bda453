"""One line steps two optimizers, and the first one's gradients are cleared before."""
# expect: update
import torch
import torch.nn as nn

torch.manual_seed(0)
body, head = nn.Linear(4, 4), nn.Linear(4, 1)
opts = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (body, head)]
head(body(torch.randn(3, 4))).square().mean().backward()
body.zero_grad()
for opt in opts:
    opt.step()  # <- cause
