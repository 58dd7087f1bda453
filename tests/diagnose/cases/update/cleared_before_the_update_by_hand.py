"""The gradient is zeroed just before the update reads it."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
w = torch.randn(4, requires_grad=True)
for _ in range(6):
    (torch.randn(8, 4) @ w).square().mean().backward()
    with torch.no_grad():
        w.grad.zero_()  # <- cause
        w -= 0.1 * w.grad  # <- also

# reason: cleared before any update
