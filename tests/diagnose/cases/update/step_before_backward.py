"""Each step comes before the backward pass, whose gradient is then cleared."""
# expect: update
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

# fix: ('Keep the order', 'opt.step()\n    loss.backward()', 'loss.backward()\n    opt.step()')
