"""Adam's epsilon is zero in float16."""
# expect: non-finite
import torch
import torch.nn as nn

torch.manual_seed(0)
model = nn.Linear(8, 3).half()
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    opt.zero_grad()
    (model(torch.randn(16, 8).half()).mean() * 1e-2).backward()
    opt.step()  # <- cause
