"""The overlap is zero along both axes."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
corners = nn.Linear(4, 2)(torch.randn(1, 4))
overlap = (corners - 10).clamp(min=0)  # <- cause
(1 - overlap.prod(1)).sum().backward()

# reason: several zeros
