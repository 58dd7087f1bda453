"""The projected weight is a new tensor, which the optimizer does not hold."""
# expect: cut
import torch

torch.manual_seed(0)
w = torch.randn(3, requires_grad=True)
opt = torch.optim.SGD([w], lr=0.1)
for _ in range(3):
    opt.zero_grad()
    (w - 2).square().sum().backward()
    opt.step()
    w = w.detach().clamp(-1, 1).requires_grad_()  # <- cause

# fix: ('in place', 'w = w.detach().clamp(-1, 1).requires_grad_()', 'with torch.no_grad():\n        w.clamp_(-1, 1)')
