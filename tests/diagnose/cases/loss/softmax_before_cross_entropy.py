"""The classifier ends in a softmax, and the loss applies another."""
# expect: loss
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 5), nn.Softmax(1))  # <- cause
optimizer = torch.optim.Adam(net.parameters())
x, labels = torch.randn(32, 8), torch.randint(5, (32,))
for step in range(4):
    scores = net(x)  # <- also
    loss = nn.functional.cross_entropy(scores, labels)  # <- also
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# reason: takes raw scores
# fix: ('Remove `softmax`', ', nn.Softmax(1))', ')')
