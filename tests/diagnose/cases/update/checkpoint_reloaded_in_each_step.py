"""Each step starts from the saved weights again."""
# expect: update
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.05)
saved = {name: each.clone() for name, each in net.state_dict().items()}
for step in range(4):
    net.load_state_dict(saved)  # <- cause
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()
    opt.step()

# reason: overwritten
# fix: ('before the loop', '    net.load_state_dict(saved)\n', '')
