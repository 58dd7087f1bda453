"""The classifier is badly wrong and the loss is large, yet the gradient is zero."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

clf = nn.Linear(3, 1)
nn.init.constant_(clf.weight, 0.2)
accounts = 100 + 50 * torch.rand(10, 3)
churned = (torch.rand(10, 1) > 0.5).float()
logits = clf(accounts)
loss = F.binary_cross_entropy(logits.sigmoid(), churned)  # <- cause
loss.backward()

# reason: `sigmoid` is saturated
# fix: ('with_logits', '(logits.sigmoid()', '_with_logits(logits')
