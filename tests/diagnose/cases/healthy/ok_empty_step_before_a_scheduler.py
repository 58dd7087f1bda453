"""A first step without gradients silences the scheduler's warning."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
opt.step()
model(torch.randn(8, 4)).square().mean().backward()
opt.step()
