"""The padding id equals the only label in the batch, and the summed loss is zero."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Linear(5, 4)
labels = torch.zeros(7, dtype=torch.long)  # <- also
loss = F.cross_entropy(net(torch.randn(7, 5)), labels, ignore_index=0, reduction="sum")  # <- cause
loss.backward()

# reason: equals its `ignore_index`
# fix: ('no real class', 'ignore_index=0', 'ignore_index=-100')
