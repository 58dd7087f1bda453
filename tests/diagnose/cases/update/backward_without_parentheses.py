"""The loss never falls, because backward is never called."""
# expect: update
import torch
import torch.nn as nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    opt.zero_grad()
    loss = model(torch.randn(8, 4)).square().mean()
    loss.backward
    opt.step()  # <- cause

# fix: ('parentheses', 'loss.backward', 'loss.backward()')
