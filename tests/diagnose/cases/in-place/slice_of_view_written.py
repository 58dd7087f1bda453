"""A slice of an activation is scaled by a parameter in place."""
# expect: in-place
import torch
import torch.nn as nn

torch.manual_seed(0)
gain = torch.tensor(2.0, requires_grad=True)
out = nn.Linear(3, 4)(torch.randn(5, 3)).sigmoid()
out[:, :2] *= gain  # <- cause
out.sum().backward()

# fix: ('into a `.clone()`', '.sigmoid()', '.sigmoid().clone()')
