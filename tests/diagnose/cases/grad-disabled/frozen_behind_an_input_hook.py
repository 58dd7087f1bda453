"""Everything is frozen, and a hook gives the loss a graph."""
# expect: grad-disabled
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 1))
opt = torch.optim.AdamW(net.parameters())
net.requires_grad_(False)  # <- cause
net[0].register_forward_hook(lambda module, args, out: out.requires_grad_(True))
net(torch.arange(3)).square().mean().backward()
opt.step()

# reason: Every parameter behind the loss is frozen
