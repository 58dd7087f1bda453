"""The registered head is shadowed by one that is built anew on each call."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 6)
        self.head = nn.Linear(6, 2)  # <- cause
    def forward(self, x):
        h = self.body(x).relu()
        return nn.Linear(h.size(1), 2)(h)  # <- also
net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
F.cross_entropy(net(torch.randn(5, 4)), torch.randint(2, (5,))).backward()
opt.step()
