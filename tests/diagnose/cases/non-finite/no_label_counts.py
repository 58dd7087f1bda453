"""Every label is masked, and the sum is divided by their count."""
# expect: non-finite
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 5)
labels = torch.full((6,), -100)
total = F.cross_entropy(net(torch.randn(6, 4)), labels, reduction="sum")  # <- cause
(total / labels.ne(-100).sum()).backward()

# reason: No label counts
