"""The optimizer was made from what required a gradient at the time."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
net[0].requires_grad_(False)
opt = torch.optim.SGD([each for each in net.parameters() if each.requires_grad], lr=0.1)
net[0].requires_grad_(True)  # <- cause
net(torch.randn(3, 4)).square().mean().backward()
opt.step()

# fix: ('add_param_group', '_(True)', '_(True)\nopt.add_param_group({"params": net[0].parameters()})')
