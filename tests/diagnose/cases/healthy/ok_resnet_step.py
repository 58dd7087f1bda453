"""Two steps of a residual network with biases before its norms and a zero-initialised gain."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Block(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(c, c, 3, padding=1), nn.BatchNorm2d(c), nn.ReLU(inplace=True),
            nn.Conv2d(c, c, 3, padding=1, bias=False), nn.BatchNorm2d(c))
        nn.init.zeros_(self.body[4].weight)

    def forward(self, x):
        out = self.body(x)
        out += x
        return F.relu(out, inplace=True)

net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), *[Block(8) for _ in range(4)],
                    nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for _ in range(2):
    opt.zero_grad()
    loss = F.cross_entropy(net(torch.randn(8, 3, 12, 12)), torch.randint(5, (8,)))
    loss.backward()
    opt.step()
