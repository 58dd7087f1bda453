"""One term is rewrapped with requires_grad to look trainable."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 2)
out = net(torch.randn(6, 4))
extra = torch.tensor(out.abs().mean().item(), requires_grad=True)  # <- cause
loss = out.square().mean() + extra
loss.backward()
