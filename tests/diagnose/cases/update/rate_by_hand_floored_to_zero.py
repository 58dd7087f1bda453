"""Floor division makes the rate of an update by hand zero."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
w = torch.randn(4, requires_grad=True)
lr = 1 // 100
for _ in range(6):
    (torch.randn(8, 4) @ w).square().mean().backward()
    with torch.no_grad():
        w -= lr * w.grad  # <- cause
        w.grad.zero_()

# reason: its step is zero
# fix: ('Raise the learning rate', '1 // 100', '1 / 100')
