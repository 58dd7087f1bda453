"""A hand-written softmax comes before the cross entropy."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Linear(4, 5)
opt = torch.optim.Adam(net.parameters())
for _ in range(3):
    e = net(torch.randn(8, 4)).exp()
    p = e / e.sum(1, keepdim=True)  # <- cause
    loss = F.cross_entropy(p, torch.randint(5, (8,)))  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('from before `exp`', 'cross_entropy(p,', 'cross_entropy(e.log(),')
