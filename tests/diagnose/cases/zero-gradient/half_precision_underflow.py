"""A small loss weight rounds the float16 gradient to zero."""
# expect: zero-gradient
import torch

torch.manual_seed(0)
w = torch.randn(64, dtype=torch.float16, requires_grad=True)
out = (w * 2).float()  # <- also
loss = 1e-8 * out.square().mean()  # <- cause
loss.backward()

# reason: underflows
# fix: ('bfloat16', 'torch.float16', 'torch.bfloat16')
