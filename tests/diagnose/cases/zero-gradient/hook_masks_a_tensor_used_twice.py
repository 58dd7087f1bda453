"""A pruning mask removes everything."""
# expect: zero-gradient
import torch

torch.manual_seed(0)
w, mask = torch.ones(2, requires_grad=True), torch.zeros(2)
w.register_hook(lambda grad: grad * mask)
(w * w).sum().backward()  # <- cause

# reason: A hook replaces
