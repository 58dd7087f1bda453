"""The weights never move."""
# expect: update
import torch
import torch.nn as nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    model(torch.randn(8, 4)).square().mean().backward()
    opt.zero_grad(set_to_none=False)
    opt.step()  # <- cause

# fix: ('zero_grad', 'zero_grad(set_to_none=False)\n    opt.step()', 'step()\n    opt.zero_grad()')
