"""An embedding with max_norm rewrites a weight that is also used directly."""
# expect: in-place
import torch
import torch.nn as nn

torch.manual_seed(0)
table = nn.Embedding(5, 3, max_norm=1.0)
scores = torch.randn(2, 3, requires_grad=True) @ table.weight.T
rows = table(torch.tensor([1, 2]))  # <- cause
(scores.sum() + rows.sum()).backward()

# fix: ('read a `.clone()`', 'weight.T', 'weight.clone().T')
