"""A graph network with learnable edge weights turns NaN after some steps."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def propagate(h, edges, weights):
    src, dst = edges
    degree = torch.ones(len(h)).index_add(0, dst, weights)
    scale = degree.pow(-0.5)  # <- also
    scale = scale.masked_fill(scale == float("inf"), 0)
    messages = (scale[src] * weights * scale[dst]).unsqueeze(1) * h[src]
    return (h * scale.square().unsqueeze(1)).index_add(0, dst, messages)


class Net(nn.Module):
    def __init__(self, edge_count):
        super().__init__()
        self.strength = nn.Parameter(torch.ones(edge_count))
        self.first, self.second = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, x, edges):
        weights = self.strength  # <- cause
        h = propagate(self.first(x), edges, weights).relu()
        return propagate(self.second(h), edges, weights)


x, edges = torch.randn(16, 5), torch.randint(16, (2, 48))
labels = torch.randint(3, (16,))
net = Net(48)
opt = torch.optim.Adam(net.parameters(), lr=0.2)
for epoch in range(16):
    opt.zero_grad()
    loss = F.cross_entropy(net(x, edges), labels)
    loss.backward()
    opt.step()
    print(epoch, round(loss.item(), 4))

# fix: ('F.softplus', 'weights = self.strength', 'weights = F.softplus(self.strength)')
