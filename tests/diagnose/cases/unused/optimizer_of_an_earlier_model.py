"""The model was built again, and the optimizer was not."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
model = nn.Linear(4, 1)
model(torch.randn(8, 4)).square().mean().backward()
opt.step()  # <- cause
