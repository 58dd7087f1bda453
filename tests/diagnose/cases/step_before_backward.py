"""Each step comes before the backward pass, whose gradient is then cleared."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    opt.zero_grad()
    loss = net(torch.randn(3, 4)).square().mean()
    opt.step()  # <- cause
    loss.backward()
