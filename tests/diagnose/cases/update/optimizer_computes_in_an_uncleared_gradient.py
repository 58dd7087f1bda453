"""The optimizer adds its weight decay to the gradient, which nobody clears."""
# expect: update
import torch
import torch.nn as nn

torch.manual_seed(0)

class Trust(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.grad.add_(p, alpha=1e-4).mul_(p.norm() / p.grad.norm())
            p.sub_(p.grad, alpha=0.01)


net = nn.Linear(4, 1)
opt = Trust(net.parameters(), {})
for _ in range(3):
    net(torch.randn(8, 4)).square().mean().backward()  # <- cause
    opt.step()

# reason: not cleared
