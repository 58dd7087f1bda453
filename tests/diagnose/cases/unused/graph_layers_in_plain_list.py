"""The convolutions of a graph classifier get gradients but are never updated."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class GraphConv(nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.mix = nn.Linear(a, b)

    def forward(self, h, links):
        return F.relu(self.mix(links @ h / links.sum(-1, keepdim=True)))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = [GraphConv(4, 12), GraphConv(12, 12)]  # <- cause
        self.readout = nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, h, links):
        for conv in self.convs:
            h = conv(h, links)
        return self.readout(h.mean(1))


nodes = torch.randn(20, 6, 4)
links = ((torch.rand(20, 6, 6) < 0.3) | torch.eye(6, dtype=torch.bool)).float()
labels = (nodes[..., 0].mean(1) > 0).long()
model = Classifier()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)  # <- also
for epoch in range(6):
    opt.zero_grad()
    loss = F.cross_entropy(model(nodes, links), labels)
    loss.backward()
    opt.step()
    print(epoch, round(loss.item(), 4))
model.eval()
with torch.no_grad():
    print("accuracy", (model(nodes, links).argmax(1) == labels).float().mean().item())

# reason: `model.convs` is a plain list
