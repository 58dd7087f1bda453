"""An embedding is divided by its norm in place."""
# expect: in-place
import torch
import torch.nn as nn

torch.manual_seed(0)
z = nn.Linear(3, 4)(torch.randn(5, 3))
z /= z.norm(dim=1, keepdim=True)  # <- cause
z[:, 0].sum().backward()
