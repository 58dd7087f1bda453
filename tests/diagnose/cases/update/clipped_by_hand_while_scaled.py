"""Clipping by hand happens while the gradients are scaled."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 2)
opt = torch.optim.SGD(net.parameters(), 0.1)
scaler = torch.amp.GradScaler("cpu")
for _ in range(4):
    opt.zero_grad()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = F.cross_entropy(net(torch.randn(8, 4)), torch.randint(2, (8,)))
    scaler.scale(loss).backward()
    total = torch.sqrt(sum(p.grad.pow(2).sum() for p in net.parameters()))
    for p in net.parameters():
        p.grad.mul_(min(1.0, 1.0 / (total.item() + 1e-6)))  # <- cause
    scaler.step(opt)
    scaler.update()

# reason: next to nothing
# fix: ('unscale_', '    total = ', '    scaler.unscale_(opt)\n    total = ')
