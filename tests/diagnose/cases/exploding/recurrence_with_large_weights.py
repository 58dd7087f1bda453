"""A linear recurrence with weights from randn."""
# expect: exploding
import torch

torch.manual_seed(0)
w = torch.randn(8, 8, requires_grad=True)  # <- cause
h = torch.randn(2, 8)
for _ in range(14):
    h = h @ w  # <- also
h.abs().mean().backward()
