"""The keep probabilities of a learned dropout stay where they began."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

keep_logits = torch.zeros(6, requires_grad=True)
head = nn.Linear(6, 1)
gate = torch.bernoulli(keep_logits.sigmoid())  # <- cause
loss = F.mse_loss(head(torch.randn(10, 6) * gate), torch.randn(10, 1))
loss.backward()

# reason: draws discrete values
