"""An activation is rescaled through .data, and the gradient is silently wrong."""
# expect: in-place
import torch

torch.manual_seed(0)
w = torch.randn(5, requires_grad=True)
gate = w.sigmoid()
gate.data.mul_(3)  # <- cause
gate.sum().backward()

# fix: ('new tensor', 'gate.data.mul_(3)', 'gate = gate * 3')
