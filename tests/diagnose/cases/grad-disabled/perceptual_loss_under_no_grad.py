"""A frozen feature network runs under no_grad, so its term trains nothing."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net, features = nn.Linear(6, 6), nn.Linear(6, 4).requires_grad_(False)
x = torch.randn(5, 6)
out = net(x)
with torch.no_grad():  # <- cause
    seen, wanted = features(out), features(x)
loss = F.l1_loss(out, x) + 0.1 * F.mse_loss(seen, wanted)
loss.backward()
