"""Loss terms are weighted by their own detached sizes, and a baseline is subtracted."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(5, 2)
out = net(torch.randn(9, 5))
first, second = out[:, 0].square().mean(), (out[:, 1] - 1).abs().mean()
peak = out.max().detach()
smooth = peak + (out - peak).exp().sum().log()
loss = first / first.detach() + second * (first.item() / second.item()) + smooth
(65536.0 * loss).backward()
