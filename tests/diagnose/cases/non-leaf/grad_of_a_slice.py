"""The mini-batch requires grad and is used in the loss, but its grad is None."""
# expect: non-leaf
import torch
import torch.nn as nn
torch.manual_seed(0)

pool = torch.randn(40, 5, requires_grad=True)
net = nn.Linear(5, 1)
chunk = pool[8:14]  # <- cause
loss = net(chunk).tanh().sum()
loss.backward()
print(chunk.grad)

# fix: ('.retain_grad()', '\nloss =', '\nchunk.retain_grad()\nloss =')
