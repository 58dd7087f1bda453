"""An optimizer normalises each element, and one gradient is zero in the third step."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)


class Normalised(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            direction = p.grad / p.grad.abs()  # <- cause
            p.sub_(direction, alpha=0.01)


opt = Normalised(net.parameters(), {})
for step in range(5):
    opt.zero_grad()
    F.mse_loss(net(x * torch.tensor([step != 2, 1, 1, 1])), y).backward()
    opt.step()

# reason: In step 2
# fix: ('epsilon', 'p.grad.abs()', '(p.grad.abs() + 1e-8)')
