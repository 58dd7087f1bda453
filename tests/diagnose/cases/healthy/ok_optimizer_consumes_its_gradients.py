"""The step clears each gradient that it has used."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p -= 0.1 * p.grad
            p.grad = None
net = nn.Linear(4, 1)
opt = Descent(net.parameters(), {})
for _ in range(2):
    net(torch.randn(8, 4)).square().mean().backward()
    opt.step()
