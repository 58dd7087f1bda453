"""One transcript is longer than its frames, and the loss is infinite."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Linear(4, 5)
log_probs = net(torch.randn(4, 2, 4)).log_softmax(-1)
targets = torch.tensor([[1, 2, 3, 4, 1, 2], [1, 2, 0, 0, 0, 0]])
loss = F.ctc_loss(log_probs, targets, torch.tensor([4, 4]), torch.tensor([6, 2]))  # <- cause
loss.backward()

# fix: ('zero_infinity=True', '([6, 2]))', '([6, 2]), zero_infinity=True)')
