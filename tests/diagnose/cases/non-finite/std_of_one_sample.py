"""The last batch has one element, and the loss turns NaN."""
# expect: non-finite
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Linear(3, 1)
data = torch.randn(9, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
for batch in data.split(4):  # <- also
    out = net(batch)
    spread = out.std()  # <- cause
    loss = out.mean().square() + (spread - 1).square()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# fix: ('skip such a batch', 'data.split(4)', 'data.split(4)[:-1]')
