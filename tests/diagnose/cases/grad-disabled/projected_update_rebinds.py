"""A step and its projection make a new tensor under no_grad."""
# expect: grad-disabled
import torch

torch.manual_seed(0)
x, y = torch.randn(25, 3), torch.randn(25)
coef = torch.zeros(3, requires_grad=True)
for _ in range(2):
    (x @ coef - y).square().mean().backward()
    with torch.no_grad():
        coef = (coef - 0.05 * coef.grad).clamp(-1, 1)  # <- cause

# reason: makes a new `coef`
