"""The step decays the gradient, to which the next backward adds."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)

class Light(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.sub_(p.grad.sign(), alpha=0.01)
            p.grad.mul_(0.9)


net = nn.Linear(4, 1)
opt = Light(net.parameters(), {})
for _ in range(2):
    net(torch.randn(8, 4)).square().mean().backward()
    opt.step()
