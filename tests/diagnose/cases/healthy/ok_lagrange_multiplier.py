"""Model and multiplier each see the other detached."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

net, log_weight = nn.Linear(3, 1), torch.zeros((), requires_grad=True)
out = net(torch.randn(10, 3))
excess = out.abs().mean() - 0.1
model_loss = (out - 1).square().mean() + log_weight.exp().detach() * excess
dual_loss = -log_weight.exp() * excess.detach()
(model_loss + dual_loss).backward()
