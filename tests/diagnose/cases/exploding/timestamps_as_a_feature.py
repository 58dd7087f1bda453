"""Seconds since 1970 go into a product as they are."""
# expect: exploding
import torch

torch.manual_seed(0)
weight = torch.randn(1, 4, requires_grad=True)
seconds = 1.7e9 + 1e6 * torch.rand(8, 1)
scores = seconds @ weight  # <- cause
scores.sin().mean().backward()

# fix: ('normalise the data', 'seconds @', '(seconds - 1.7e9) / 1e6 @')
