"""A mask zeroes a part of the gradient before each update."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(8, 8)
mask = torch.rand(8, 8) > 0.5
opt = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(6):
    opt.zero_grad(set_to_none=False)
    model(torch.randn(8, 8)).square().mean().backward()
    model.weight.grad.mul_(mask)
    opt.step()
