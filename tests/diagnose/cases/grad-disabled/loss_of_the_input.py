"""The loss is given the input in place of the prediction."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 4)
x, target = torch.randn(8, 4), torch.randn(8, 4)
guess = net(x)  # <- cause
F.mse_loss(x, target).backward()  # <- also

# reason: ends at `guess`
# fix: ('from that result', '(x, target)', '(guess, target)')
