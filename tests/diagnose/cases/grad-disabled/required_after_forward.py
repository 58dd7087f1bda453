"""The input is marked only after the forward pass, and its grad is None."""
# expect: grad-disabled
import torch
import torch.nn as nn

torch.manual_seed(0)
net, x = nn.Linear(3, 1), torch.randn(4, 3)
loss = net(x).sum()
x.requires_grad_()  # <- cause
loss.backward()
print(x.grad)
