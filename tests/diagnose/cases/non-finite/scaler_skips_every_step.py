"""No scale makes the slope of a root at zero finite."""
# expect: non-finite
import torch
import torch.nn as nn

torch.manual_seed(0)
w = nn.Parameter(torch.zeros(4))
opt, scaler = torch.optim.SGD([w], lr=0.1), torch.amp.GradScaler("cpu", init_scale=8)
for _ in range(3):
    loss = w.half().sqrt().float().sum()  # <- cause
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
