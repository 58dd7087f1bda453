"""Two heads step after their own losses, and the trunk after both."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
trunk, first, second = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 1)
opts = [torch.optim.SGD(each.parameters(), 0.05) for each in (trunk, first, second)]
x = torch.randn(8, 4)
for step in range(4):
    first(trunk(x)).square().mean().backward()
    opts[1].step()
    second(trunk(x)).abs().mean().backward()
    opts[2].step()
    opts[0].step()
    for opt in opts:
        opt.zero_grad()
