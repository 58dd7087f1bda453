"""An error rate is added to the loss and changes nothing."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(5, 3)
x, y = torch.randn(12, 5), torch.randint(3, (12,))
logits = net(x)
errors = (logits.argmax(1) != y).float().mean()  # <- cause
loss = F.cross_entropy(logits, y) + errors
loss.backward()
