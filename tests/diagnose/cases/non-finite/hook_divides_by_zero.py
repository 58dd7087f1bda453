"""A hook normalises a gradient that is zero."""
# expect: non-finite
import torch

torch.manual_seed(0)
w = torch.zeros(2, requires_grad=True)  # <- also
w.register_hook(lambda grad: grad / grad.norm())
(w * w).sum().backward()  # <- cause
