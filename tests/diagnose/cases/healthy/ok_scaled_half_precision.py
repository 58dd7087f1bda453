"""The loss is scaled by 65536 under autocast, so gradients are large."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 2))
optimizer, scaler = torch.optim.SGD(net.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
for _ in range(2):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        loss = F.cross_entropy(net(torch.randn(8, 6)), torch.randint(2, (8,)))
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
