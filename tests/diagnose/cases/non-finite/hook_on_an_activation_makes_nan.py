"""A hook takes the root of a gradient."""
# expect: non-finite
import torch

torch.manual_seed(0)
w = torch.ones(2, requires_grad=True)
hidden = w.tanh()  # <- cause
hidden.register_hook(torch.sqrt)
(-hidden).sum().backward()

# reason: a hook makes
